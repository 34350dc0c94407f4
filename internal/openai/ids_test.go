package openai

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
)

// The quick way through lists of ids must agree with encoding/json on all that it accepts.
func FuzzIDs(f *testing.F) {
	for _, seed := range []string{
		`[]`, `[ ]`, `[0]`, "[ 1 ,\n22\t,333\r]", `[-1]`, `[1.5]`, `[1e2]`, `[1, null]`, `["1"]`, `[999999999, 9223372036854775807]`,
		`[9223372036854775808]`, `[[]]`, `[[1, 2] , [],[3]]`, `[[1], "a", [2]]`, `[[1], 2]`, `[[1], [[2]]]`, `[[1], [-2]]`, `{}`, `7`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var (
			ids     IDs
			prompts Prompts
			list    []int
			lists   [][]int
		)
		hasNull := bytes.Contains(data, []byte("null"))
		good := json.Unmarshal(data, &list) == nil && (list == nil || !hasNull)
		if err := json.Unmarshal(data, &ids); good != (err == nil) || good && !reflect.DeepEqual([]int(ids), list) {
			t.Errorf("%s gave %v and %v, want %v", data, ids, err, list)
		}
		if json.Unmarshal(data, &lists) != nil || hasNull {
			return
		}
		want := make(Prompts, len(lists))
		for i, list := range lists {
			want[i].IDs = list
		}
		if err := json.Unmarshal(data, &prompts); err != nil || !reflect.DeepEqual(prompts, want) {
			t.Errorf("%s gave %v and %v, want %v", data, prompts, err, want)
		}
	})
}

// BenchmarkPrompts is the JSON of one call with 256 prompts of 2,048 ids, there and back.
func BenchmarkPrompts(b *testing.B) {
	var (
		request CompletionRequest
		reply   Completion
	)
	for range 256 {
		ids := make([]int, 2048)
		for i := range ids {
			ids[i] = i * 61
		}
		request.Prompt = append(request.Prompt, Prompt{IDs: ids})
		reply.Choices = append(reply.Choices, CompletionChoice{PromptInfo: PromptInfo{PromptTokenIDs: ids}})
	}
	for b.Loop() {
		there, _ := json.Marshal(request)
		back, _ := json.Marshal(reply)
		if Unmarshal(there, new(CompletionRequest)) != nil || json.Unmarshal(back, new(Completion)) != nil {
			b.Fatal("the JSON wasn't read")
		}
	}
}
