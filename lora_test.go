package hotseat

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestAdapters(t *testing.T) {
	isolate(t)
	ctx, base := t.Context(), hftest.Write(t, tiny)
	first, second := hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 1}), hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 2, Rank: 24})
	generate := func(llm *LLM) []int { return must(llm.Generate(ctx, []string{"Hi"}, greedy(12)))[0].TokenIDs }
	refused := func(llm *LLM, want string) {
		t.Helper()
		_, err := llm.Generate(ctx, []string{"Hi"}, greedy(1))
		if !errors.As(err, new(*RequestError)) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a RequestError with %q", err, want)
		}
	}

	alone := must(Open(ctx, second, Options{DType: "float32"})) // It brings its base, and its rank.
	ofSecond := generate(alone)
	alone.Close()
	plain := must(Open(ctx, base, Options{DType: "float32"}))
	ofBase := generate(plain)
	refused(plain.WithLoRA(LoRARequest{Path: first}), "EnableLoRA")
	plain.Close()

	llm := must(Open(ctx, base, Options{DType: "float32", EnableLoRA: true, MaxLoRARank: 32}))
	defer llm.Close()
	tuned := llm.WithLoRA(LoRARequest{Name: "first", Path: first})
	ofFirst := generate(tuned)
	if slices.Equal(ofFirst, ofBase) || slices.Equal(ofSecond, ofBase) || slices.Equal(ofFirst, ofSecond) {
		t.Fatalf("the base gives %v, and its adapters %v and %v", ofBase, ofFirst, ofSecond)
	}
	var calls sync.WaitGroup
	for model, want := range map[*LLM][]int{llm: ofBase, tuned: ofFirst, tuned.WithLoRA(LoRARequest{Path: second}): ofSecond} {
		calls.Go(func() {
			if got := must(join(model.Stream(ctx, "Hi", greedy(12)), func() {})).TokenIDs; !slices.Equal(got, want) {
				t.Errorf("among others, %v gives %v, want %v", model.adapter, got, want)
			}
		})
	}
	refused(llm.WithLoRA(LoRARequest{Name: "wide", Path: hftest.WriteAdapter(t, base, hftest.LoRA{Rank: 33})}), "adapter wide")
	refused(llm.WithLoRA(LoRARequest{}), "needs a name and a path")
	calls.Wait()
	chat := func(llm *LLM) []int { return must(llm.Chat(ctx, []Message{{"user", "Hi"}}, greedy(12)))[0].TokenIDs }
	if slices.Equal(chat(tuned), chat(llm)) {
		t.Error("a chat ignores the adapter")
	}

	hftest.WriteAdapter(t, base, hftest.LoRA{Seed: 2, Rank: 24, Dir: first})
	if got := generate(tuned); !slices.Equal(got, ofSecond) {
		t.Errorf("after its folder was rewritten, the adapter gives %v, want %v", got, ofSecond)
	}
	if err := os.RemoveAll(first); err != nil {
		t.Fatal(err)
	}
	if got := generate(tuned); !slices.Equal(got, ofSecond) {
		t.Errorf("after its folder was removed, the adapter gives %v, want %v", got, ofSecond)
	}
}
