//go:build linux

package scenarios

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/nvidia/nvidiatest"
)

// rig is a sandbox whose GPUs are stand-ins. Any call that NCCL's rules forbid fails its test.
type rig struct {
	*sandbox
	*nvidiatest.Machine
	cards int
}

func newRig(t *testing.T, config nvidiatest.Config) rig {
	machine := nvidiatest.New(t, config)
	s := newSandbox(t)
	s.env = slices.Concat(s.env, machine.Env, []string{"HOTSEAT_DEVICES=auto"})
	s.env = slices.DeleteFunc(s.env, func(v string) bool {
		return strings.HasPrefix(v, "CUDA_VISIBLE_DEVICES=") || strings.HasPrefix(v, "HOTSEAT_CUDA_") || strings.HasPrefix(v, "NCCL_")
	})
	return rig{s, machine, max(config.Cards, 1)}
}

// The shape of a rig's model. Three cards hold 3, 3 and 2 of its heads.
const rigLayers, rigHeads, rigHidden, rigVocab = 2, 8, 128, 8192

// modelArgs names a model, and spreads it over all the cards.
func (r rig) modelArgs() []string {
	model := hftest.Write(r.t, hftest.Model{Layers: rigLayers, Heads: rigHeads, Hidden: rigHidden, Vocab: rigVocab, Tied: true, MaxPositions: 1 << 17})
	return []string{model, "-tp", fmt.Sprint(r.cards), "--kv-cache-memory-bytes", "256MiB"}
}

// serveModel serves that model as "m".
func (r rig) serveModel(args ...string) *server {
	return r.serve(slices.Concat(r.modelArgs(), []string{"--served-model-name", "m", "--no-enable-prefix-caching"}, args)...)
}

// runModel generates a few tokens with that model.
func (r rig) runModel(args ...string) result {
	return r.run(slices.Concat([]string{"run"}, r.modelArgs(), []string{"Hello", "--max-tokens", "4"}, args)...)
}

// params is fields of a request.
type params = map[string]any

// batch has "m" continue so many prompts of one length at once, greedily unless more says otherwise.
func (v *server) batch(prompts, length int, more params) {
	v.t.Helper()
	request := params{
		"model": "m", "prompt": slices.Repeat([][]int{slices.Repeat([]int{7}, length)}, prompts),
		"max_tokens": 4, "ignore_eos": true, "temperature": 0,
	}
	maps.Copy(request, more)
	body, _ := json.Marshal(request)
	v.expect("POST /v1/completions", string(body), 200)
}

// eachCardCount runs a test on 2 cards, on 3, whose shards are uneven, and on 8.
func eachCardCount(t *testing.T, test func(t *testing.T, r rig)) {
	for _, cards := range []int{2, 3, 8} {
		t.Run(fmt.Sprint(cards), func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, nvidiatest.Config{Cards: cards}))
		})
	}
}

func TestCardsKeepNCCLsRules(t *testing.T) {
	t.Parallel()
	eachCardCount(t, func(t *testing.T, r rig) {
		v := r.serveModel("--max-num-batched-tokens", "65536", "--max-num-seqs", "300").ready()
		// Each stage must bring about the kind of step that it is there for.
		stage := func(name string, wanted func(nvidiatest.Step) bool) {
			t.Helper()
			if !slices.ContainsFunc(r.Steps(), wanted) {
				t.Errorf("%s: there was no such step", name)
			}
			for _, violation := range r.Violations() {
				t.Errorf("%s: %s", name, violation)
			}
		}
		replayed := func(s nvidiatest.Step) bool { return s.Replayed }

		v.batch(1, 5, nil)
		stage("the start and the first graph", replayed)
		for _, prompts := range []int{3, 12, 40, 300} {
			v.batch(prompts, 5, nil)
			v.batch(prompts, 5, params{"temperature": 1, "logprobs": 2, "presence_penalty": 1})
			v.batch(prompts, 5, params{"allowed_token_ids": []int{0, 1}})
			v.batch(prompts, 5, params{"allowed_token_ids": []int{0, 1}, "temperature": 1})
		}
		stage("graphs of growing batches", replayed)
		v.batch(40, 5, params{"allowed_token_ids": []int{0, 1}})
		stage("a graph that ends before its masks", replayed)
		v.batch(1, 16_000, nil)
		stage("an input past 256 KiB", func(s nvidiatest.Step) bool { return s.Input > 256<<10 })
		// A card with more heads cuts a long context into fewer tasks.
		for length := 20_000; length < 50_000; length += 5000 {
			v.batch(1, length, nil)
		}
		stage("graphs of long contexts", replayed)
		v.batch(1, 65_000, params{"repetition_penalty": 1.1})
		stage("an input past 1 MiB", func(s nvidiatest.Step) bool { return s.Input > 1<<20 })
		v.batch(3, 5, nil)
		stage("an earlier graph again", replayed)

		v.admin("unload", "m").succeeded()
		if n := r.Connections(); n != 1 {
			t.Errorf("NCCL connected the cards %d times, want once", n)
		}
	})
}

func TestCardsKeepNCCLsRulesInOtherModes(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		arch int
		args []string
	}{
		"without graphs":  {86, []string{"--enforce-eager"}},
		"slices of cards": {90, []string{"--devices", "cuda:0/2,cuda:1/2", "-tp", "4"}},
		"with drafts":     {90, []string{"--spec-method", "ngram", "--ngram-prompt-lookup-max", "1"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, nvidiatest.Config{Cards: 2, Arch: c.arch})
			v := r.serveModel(c.args...).ready()
			for _, prompts := range []int{1, 12, 100} {
				v.batch(prompts, 5, nil)
				v.batch(prompts, 9, params{"temperature": 1, "prompt_logprobs": 1})
				v.batch(prompts, 5, params{"temperature": 1, "allowed_token_ids": []int{0, 1}})
			}
			if len(r.Steps()) == 0 {
				t.Error("no step used NCCL")
			}
		})
	}
}

func TestCardsSendLittleBeyondTheLayersSums(t *testing.T) {
	t.Parallel()
	eachCardCount(t, func(t *testing.T, r rig) {
		v := r.serveModel().ready()
		// sentPerRow is the most that the cards together send for a row of a decoding step.
		sentPerRow := func(more params) (most int) {
			v.batch(32, 5, more)
			// The embedding and each layer's two halves each end in a sum of 16-bit rows.
			const summedPerRow = (1 + 2*rigLayers) * rigHidden * 2
			queued, sent := make([]int, r.cards), map[int]int{}
			for _, s := range r.Steps() {
				if queued[s.Card]++; s.Replayed && s.Summed == 32*summedPerRow {
					sent[queued[s.Card]] += s.Sent
				}
			}
			if len(sent) == 0 {
				t.Fatal("no step decoded all the rows")
			}
			return slices.Max(slices.Collect(maps.Values(sent))) / 32
		}
		allReduce := 2 * (r.cards - 1) * rigVocab * 4
		greedy, sampled := sentPerRow(params{"max_tokens": 40}), sentPerRow(params{"max_tokens": 40, "temperature": 1})
		t.Logf("a greedy row sends %d bytes and a sampled one %d, where an all-reduce of its logits would send %d", greedy, sampled, allReduce)
		if most := r.cards * (r.cards - 1) * 8 * 4; greedy > most {
			t.Errorf("a greedy row sends %d bytes, want at most %d: 8 numbers from each card to each other", greedy, most)
		}
		// A row's logits reach one card in 1/2n of the bytes that an all-reduce takes.
		if most := allReduce / r.cards * 3 / 4; sampled > most {
			t.Errorf("a sampled row sends %d bytes, want at most %d", sampled, most)
		}
	})
}
