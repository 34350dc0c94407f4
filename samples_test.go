package hotseat

import (
	"fmt"
	"slices"
	"sync"
	"testing"
)

// draw makes every kind of call that samples, with no seed.
func draw(t *testing.T, llm *LLM) (samples []string) {
	t.Helper()
	ctx, messages := t.Context(), []Message{{Role: "user", Content: "Hi"}}
	one, two := SamplingParams{MaxTokens: 24, IgnoreEOS: true}, SamplingParams{MaxTokens: 24, IgnoreEOS: true, N: 2}
	outputs := slices.Concat(must(llm.Generate(ctx, []string{"Hi", "Hi"}, two)), must(llm.Chat(ctx, messages, two)), []Output{
		must(join(llm.Stream(ctx, "Hi", one), func() {})), must(join(llm.ChatStream(ctx, messages, one), func() {})),
	})
	for _, out := range outputs {
		samples = append(samples, fmt.Sprint(out.TokenIDs))
	}
	return samples
}

func distinct(samples []string) int {
	return len(slices.Compact(slices.Sorted(slices.Values(samples))))
}

func TestASwapChangesNoSample(t *testing.T) {
	isolate(t)
	whole := Options{Devices: "cpu/2", NumGPUs: 2}
	alone := open(t, tiny, whole)
	want := slices.Concat(draw(t, alone), draw(t, alone))
	alone.Close()

	llm := open(t, tiny, whole)
	got := draw(t, llm)
	draw(t, open(t, tiny, whole))
	if got = append(got, draw(t, llm)...); !slices.Equal(got, want) || distinct(got) != len(got) {
		t.Errorf("with a swap the samples are\n%v, and without\n%v", got, want)
	}
}

func TestReplicasShareNoSample(t *testing.T) {
	isolate(t)
	llm := open(t, tiny, Options{Devices: "cpu/2"})
	must(0, llm.Resize(t.Context(), Size{NumReplicas: 2}))
	samples := make([]string, 32)
	var calls sync.WaitGroup
	for i := range samples {
		calls.Go(func() {
			samples[i] = fmt.Sprint(must(llm.Generate(t.Context(), []string{"Hi"}, SamplingParams{MaxTokens: 24, IgnoreEOS: true}))[0].TokenIDs)
		})
	}
	if calls.Wait(); distinct(samples) != len(samples) {
		t.Errorf("%d of %d samples are distinct", distinct(samples), len(samples))
	}
}
