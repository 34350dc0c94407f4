package tokenizer_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/folder"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/tokenizer"
)

// expected is what scripts/tokenizer_fixtures.py got from AutoTokenizer. This file mirrors tokenizer_data.py's generator.
type expected struct {
	Size, EOS int
	Special   map[string]string
	AnyIDs    bool
	First     []string // transcripts
	Digests   []string // of each batch of transcripts
	Framed    string   // the digest of truncated texts and pairs, for an encoder
}

const batch = 100

var styles = []string{
	"gpt2", "opt", "llama3", "qwen2", "sentencepiece", "llama2", "mistral", "phi3", "assorted_bytes", "assorted_characters",
	"gemma_pieces", "gemma", "qwen3_5", "gpt_oss", "tekken", "gpt_neox", "olmo2", "glm",
	"bert", "bert_cased", "wordpiece", "roberta", "xlm_roberta", "unigram",
}

func readJSON[T any](t testing.TB, path string) (v T) {
	t.Helper()
	if err := folder.ReadJSON(filepath.Join("testdata", path), &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func load(t testing.TB, dir string) *tokenizer.Tokenizer {
	t.Helper()
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tok
}

func encode(t testing.TB, tok *tokenizer.Tokenizer, text string, addSpecial bool) []int {
	t.Helper()
	ids, err := tok.Encode(text, addSpecial)
	if err != nil {
		t.Fatal(err)
	}
	return ids
}

type draws uint64

func (d *draws) below(n int) int {
	*d = *d*6364136223846793005 + 1442695040888963407
	return int(*d>>33) % n
}

func generate(fragments [][]string, seed int) string {
	d := draws(seed)
	groups := make([][]string, d.below(24))
	for i := range groups {
		groups[i] = fragments[d.below(len(fragments))]
	}
	var text strings.Builder
	for _, group := range groups {
		text.WriteString(group[d.below(len(group))])
	}
	return text.String()
}

func compare(t *testing.T, tok *tokenizer.Tokenizer, want expected) {
	t.Helper()
	if eos, _ := tok.EOS(); tok.Size() != want.Size || eos != want.EOS || !maps.Equal(tok.Special(), want.Special) {
		t.Errorf("got size %d, EOS %d and %v; want %d, %d and %v", tok.Size(), eos, tok.Special(), want.Size, want.EOS, want.Special)
	}
	fragments := readJSON[[][]string](t, "fragments.json")
	for i, digest := range want.Digests {
		var lines []string
		for seed := i * batch; len(lines) < batch; seed++ {
			text := generate(fragments, seed)
			ids := encode(t, tok, text, seed%2 == 0)
			var noise []int
			for d := draws(seed); want.AnyIDs && len(noise) < 12; {
				noise = append(noise, d.below(want.Size))
			}
			line := fmt.Sprintf("%v %s|%s|%s", ids, tok.Decode(ids, false), tok.Decode(ids, true), tok.Decode(noise, false))
			if seed < len(want.First) && line != want.First[seed] {
				t.Fatalf("%q:\n got %q\nwant %q", text, line, want.First[seed])
			}
			lines = append(lines, line)
		}
		if got := fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(lines, "\n")))); got != digest {
			t.Fatalf("the %d strings from seed %d have the digest %s, want %s", batch, i*batch, got, digest)
		}
	}
	if want.Framed != "" {
		compareFramed(t, tok, fragments, want.Framed)
	}
}

func compareFramed(t *testing.T, tok *tokenizer.Tokenizer, fragments [][]string, want string) {
	t.Helper()
	var lines []string
	for seed := range 3 * batch {
		first, second := encode(t, tok, generate(fragments, seed), false), encode(t, tok, "a"+generate(fragments, seed+1), false)
		cut := tokenizer.Truncation{Limit: 6 + seed%90, Left: seed%4 == 0}
		ids, types := tok.FramePair(first, second, cut)
		lines = append(lines, fmt.Sprint(tok.Frame(first, cut), ids, types))
	}
	if got := fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(lines, "\n")))); got != want {
		t.Errorf("truncated texts and pairs have the digest %s, want %s", got, want)
	}
}

func TestStylesMatchAutoTokenizer(t *testing.T) {
	for _, style := range styles {
		t.Run(style, func(t *testing.T) {
			compare(t, load(t, "testdata/"+style), readJSON[expected](t, style+"/expected.json"))
		})
	}
}

func TestRealTokenizersMatchAutoTokenizer(t *testing.T) {
	for id, want := range readJSON[map[string]expected](t, "real.json") {
		t.Run(id, func(t *testing.T) { compare(t, load(t, hftest.Real(t, id)), want) })
	}
}
