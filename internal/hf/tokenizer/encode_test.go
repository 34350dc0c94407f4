package tokenizer_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/chat"
	"github.com/hotseat/hotseat/internal/hf/hftest"
)

func TestChatHasOneBOS(t *testing.T) {
	for _, style := range []string{"llama3", "sentencepiece", "opt"} {
		tok := load(t, "testdata/"+style)
		template, err := chat.Load("", "{{ bos_token }}{{ messages[0].content }}", tok.Special())
		if err != nil {
			t.Fatal(err)
		}
		prompt, err := template.Render(chat.Input{Messages: json.RawMessage(`[{"content": "hello"}]`)})
		if err != nil {
			t.Fatal(err)
		}
		bos := encode(t, tok, "", true)[0]
		if ids := encode(t, tok, prompt, false); ids[0] != bos || slices.Contains(ids[1:], bos) {
			t.Errorf("%s: got %v, with BOS %d", style, ids, bos)
		}
	}
}

func TestInvalidUTF8IsRefused(t *testing.T) {
	if ids, err := load(t, "testdata/gpt2").Encode("a\xff", false); err == nil {
		t.Errorf("got %v", ids)
	}
}

// Quadratic time would not end within the test's timeout.
func TestATextTooLongForAnyContextIsRefused(t *testing.T) {
	_, err := load(t, "testdata/sentencepiece").Encode(strings.Repeat("a", 16<<20+1), false)
	hftest.Refused(t, err, "16 MiB")
}

func TestMegabyteWords(t *testing.T) {
	hftest.Full(t)
	for _, style := range []string{"llama3", "sentencepiece"} {
		tok := load(t, "testdata/"+style)
		for _, unit := range []string{"a", " ", "<|"} {
			text := "a" + strings.Repeat(unit, 1<<20/len(unit))
			if tok.Decode(encode(t, tok, text, false), false) != text {
				t.Errorf("%s: a run of %q doesn't come back", style, unit)
			}
		}
	}
}

// Each of these is one word, or one grapheme cluster, or has a cut at every character. Quadratic time would not end.
func TestLongRunsInAnEncodersText(t *testing.T) {
	for _, style := range []string{"bert", "xlm_roberta"} {
		tok := load(t, "testdata/"+style)
		for _, unit := range []string{"a", "\u0301", "\u0600", "世", "."} {
			if ids := encode(t, tok, "a"+strings.Repeat(unit, 1<<18/len(unit)), false); len(ids) == 0 {
				t.Errorf("%s: a run of %q has no tokens", style, unit)
			}
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	for _, style := range []string{"llama3", "sentencepiece", "qwen3_5", "gpt_oss", "bert", "xlm_roberta"} {
		tok := load(b, "testdata/"+style)
		for _, c := range []struct{ name, unit string }{{"prose", "The model is the capital of France, and it's 2024. "}, {"word", "a"}} {
			for _, size := range []int{1 << 14, 1 << 20} {
				text := strings.Repeat(c.unit, size/len(c.unit))
				b.Run(fmt.Sprintf("%s/%s/%d", style, c.name, size), func(b *testing.B) {
					b.SetBytes(int64(len(text)))
					for b.Loop() {
						encode(b, tok, text, false)
					}
				})
			}
		}
	}
}

// largeFile makes up a tokenizer.json with so many tokens and merges. The first tokens are added ones too, which its config lists again.
func largeFile(size, mergeCount, addedCount int) (file, config string) {
	random := rand.New(rand.NewPCG(1, 2))
	const letters = "Ġabcdef"
	tokens := strings.Split(letters, "")
	known := map[string]bool{}
	for _, token := range tokens {
		known[token] = true
	}
	for len(tokens) < size {
		if token := tokens[random.IntN(len(tokens))] + tokens[random.IntN(len(letters)-1)]; !known[token] {
			known[token], tokens = true, append(tokens, token)
		}
	}
	var vocab, merges []string
	for id, token := range tokens {
		vocab = append(vocab, fmt.Sprintf("%q: %d", token, id))
		for cut := range token {
			if known[token[:cut]] && known[token[cut:]] {
				merges = append(merges, fmt.Sprintf("%q", token[:cut]+" "+token[cut:]))
			}
		}
	}
	const comma = ",\n      "
	var added, byID []string
	for id, token := range tokens[:addedCount] {
		fields := fmt.Sprintf(`"content": %q, "lstrip": false, "normalized": false, "rstrip": false, "single_word": false, "special": false`, token)
		added, byID = append(added, fmt.Sprintf(`{"id": %d, %s}`, id, fields)), append(byID, fmt.Sprintf(`"%d": {%s}`, id, fields))
	}
	file = fmt.Sprintf(`{"added_tokens": [%s], "decoder": {"type": "ByteLevel"}, "model": {"vocab": {%s}, "merges": [%s]}}`,
		strings.Join(added, comma), strings.Join(vocab, comma), strings.Join(merges[:mergeCount], comma))
	return file, `{"added_tokens_decoder": {` + strings.Join(byID, comma) + `}}`
}

func BenchmarkLoad(b *testing.B) {
	b.Run("Llama3", func(b *testing.B) { benchmarkLoad(b, 128_000, 280_000, 256) })
	b.Run("Gemma3", func(b *testing.B) { benchmarkLoad(b, 262_144, 515_000, 6_415) })
}

func benchmarkLoad(b *testing.B, size, merges, added int) {
	dir := b.TempDir()
	file, config := largeFile(size, merges, added)
	for name, content := range map[string]string{"tokenizer.json": file, "tokenizer_config.json": config} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			b.Fatal(err)
		}
	}
	cpuTime := func() int64 {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	start := cpuTime()
	for b.Loop() {
		load(b, dir)
	}
	b.ReportMetric(float64(cpuTime()-start)/1e6/float64(b.N), "cpu-ms/op")
	b.ReportMetric(float64(len(file))/1e6, "MB")
}
