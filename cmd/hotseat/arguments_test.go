package main

import (
	"cmp"
	"strings"
	"testing"
)

func TestAListAfterTheModelTakesEveryWord(t *testing.T) {
	for given, want := range map[string]string{ // An empty want is no change.
		"serve m --api-key a b --port 1 n":                "serve m --api-key a --api-key b --port 1 n",
		"serve --port 1 m --api-key a b":                  "serve --port 1 m --api-key a --api-key b",
		"serve --enforce-eager m --served_model_name a b": "serve --enforce-eager m --served_model_name a --served_model_name b",
		"serve --api-key a b --model=m":                   "serve --api-key a --api-key b --model=m",
		"run-batch --served-model-name a b -i - -o out":   "run-batch --served-model-name a --served-model-name b -i - -o out",

		"serve --port 1 --api-key a m": "",
		"load --api-key a app":         "",
		"nonsense --api-key a b":       "",
		"":                             "",
	} {
		if got := strings.Join(repeatLists(newRoot(), strings.Fields(given)), " "); got != cmp.Or(want, given) {
			t.Errorf("%s: got %s", given, got)
		}
	}
}

func TestADottedFlagBecomesJSON(t *testing.T) {
	const flag = "--structured-outputs-config"
	given := "serve m " + flag + ".backend auto " + flag + ".disable-any-whitespace --structured_outputs_config.a=b.c -- " + flag + ".d"
	want := "serve m " + flag + `={"backend":"auto"} ` + flag + `={"disable_any_whitespace":true} ` + flag + `={"a":"b.c"} -- ` + flag + ".d"
	if got := strings.Join(spellOut(strings.Fields(given)), " "); got != want {
		t.Errorf("got %s", got)
	}
	if got := spellOut([]string{"--default-chat-template-kwargs.enable_thinking=false"}); got[0] != `--default-chat-template-kwargs={"enable_thinking":false}` {
		t.Errorf("got %s", got)
	}
}
