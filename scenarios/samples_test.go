//go:build linux

package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

// unseeded is the body of a request for two samples.
func unseeded(model string) string {
	return fmt.Sprintf(`{"model": %q, "prompt": "Hi", "n": 2, "max_tokens": 24, "ignore_eos": true, "return_token_ids": true}`, model)
}

// sampled is a reply to unseeded.
type sampled struct {
	Choices []struct {
		TokenIDs []int `json:"token_ids"`
	}
}

func checkDistinct(t *testing.T, replies []sampled) {
	t.Helper()
	seen := map[string]bool{}
	for _, reply := range replies {
		for _, choice := range reply.Choices {
			seen[fmt.Sprint(choice)] = true
		}
	}
	if len(seen) != 2*len(replies) {
		t.Errorf("%d replies have %d distinct samples: %v", len(replies), len(seen), replies)
	}
}

func TestAServersSamplesDontDependOnSwaps(t *testing.T) {
	t.Parallel()
	draw := func(swap bool) (replies []sampled) {
		v, models := takeTurns(t, 2, 1, "--min-stay", "0")
		for range 3 {
			replies = append(replies, jsonLines[sampled](t, v.expect("POST /v1/completions", unseeded(models[0]), 200))...)
			if swap {
				v.expect("POST /v1/completions", unseeded(models[1]), 200)
			}
		}
		return replies
	}
	swapped, alone := draw(true), draw(false)
	if checkDistinct(t, swapped); !reflect.DeepEqual(swapped, alone) {
		t.Errorf("with swaps the samples are %v, and without %v", swapped, alone)
	}
}

func TestABatchsSamplesDependOnlyOnTheirLines(t *testing.T) {
	t.Parallel()
	s, model := newSandbox(t), smallModel(t, 0)
	run := func(out string, ids ...int) (byID map[int][]sampled, all []sampled) {
		var requests strings.Builder
		for _, id := range ids {
			fmt.Fprintf(&requests, `{"custom_id": %d, "url": "/v1/completions", "body": %s}`+"\n", id, unseeded(model))
		}
		in, _ := batchFiles(t, requests.String())
		s.run("run-batch", "-i", in, "-o", out, "--resume", "--max-num-seqs=1").succeeded() // One at a time, so that no rounding differs.
		results, err := os.ReadFile(out)
		if err != nil {
			t.Fatal(err)
		}
		byID = map[int][]sampled{}
		for _, r := range jsonLines[struct {
			ID       int `json:"custom_id"`
			Response struct{ Body sampled }
		}](t, string(results)) {
			byID[r.ID], all = append(byID[r.ID], r.Response.Body), append(all, r.Response.Body)
		}
		return byID, all
	}
	whole, _ := run(filepath.Join(t.TempDir(), "whole"), 1, 2, 3, 4)
	out := filepath.Join(t.TempDir(), "resumed")
	run(out, 3, 1)
	if resumed, _ := run(out, 1, 2, 3, 4); len(whole) != 4 || !reflect.DeepEqual(resumed, whole) {
		t.Errorf("resumed, the samples are %v, and in one run %v", resumed, whole)
	}
	_, all := run(out, 1, 2, 3, 4, 4, 4) // Lines with the same text are requests of their own.
	if checkDistinct(t, all); len(all) != 6 {
		t.Errorf("there are %d results", len(all))
	}
}
