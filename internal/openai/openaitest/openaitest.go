// Package openaitest helps to test the APIs that are translated to chat requests.
package openaitest

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/hotseat/hotseat/internal/openai"
)

// SameChat checks that a translated request means what a client would send to /v1/chat/completions as chatBody.
func SameChat(t *testing.T, got *openai.ChatRequest, chatBody string) {
	t.Helper()
	want := &openai.ChatRequest{Params: openai.Params{ClipMaxTokens: true}}
	if err := openai.Unmarshal([]byte(chatBody), want); err != nil {
		t.Fatal(err)
	}
	var values [2]any
	for i, chat := range []*openai.ChatRequest{got, want} {
		data, _ := json.Marshal(chat)
		_ = json.Unmarshal(data, &values[i])
	}
	if !reflect.DeepEqual(values[0], values[1]) {
		t.Errorf("got  %v\nwant %v", values[0], values[1])
	}
}
