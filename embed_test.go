package hotseat

import (
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestEmbedAndScore(t *testing.T) {
	isolate(t)
	llm, ctx := open(t, hftest.Encoder(), Options{HFOverrides: map[string]any{"is_matryoshka": true}}), t.Context()
	near := func(a, b float32) bool { return math.Abs(float64(a-b)) < 1e-5 }
	texts := make([]string, 600) // They make two requests.
	for i := range texts {
		texts[i] = strconv.Itoa(i)
	}
	vectors := must(llm.Embed(ctx, texts, PoolingParams{}))
	scores := must(llm.Score(ctx, texts[0], texts, PoolingParams{}))
	for _, i := range []int{1, 599} {
		if alone := must(llm.Embed(ctx, texts[i:i+1], PoolingParams{}))[0]; !slices.EqualFunc(vectors[i], alone, near) {
			t.Errorf("text %d: got %v in a batch, and %v alone", i, vectors[i], alone)
		}
		var cosine float32
		for j, value := range vectors[i] {
			cosine += value * vectors[0][j]
		}
		if !near(scores[i], cosine) {
			t.Errorf("text %d: got the score %v, want %v", i, scores[i], cosine)
		}
	}

	texts[599] = strings.Repeat("a", llm.MaxModelLen()+1)
	_, err := llm.Embed(ctx, texts, PoolingParams{})
	if refusal, ok := errors.AsType[*RequestError](err); !ok || !strings.Contains(refusal.Error(), "prompt[599]") {
		t.Errorf("a text that is too long: got %v", err)
	}
	_, err = llm.Score(ctx, "a", texts[:1], PoolingParams{Dimensions: 3})
	hftest.Refused(t, err, "only for Embed")
	if cut := must(llm.Embed(ctx, texts[599:], PoolingParams{TruncatePromptTokens: -1, Dimensions: 3})); len(cut[0]) != 3 {
		t.Errorf("got %v, want 3 values", cut)
	}
}
