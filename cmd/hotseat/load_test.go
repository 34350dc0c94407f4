package main

import (
	"reflect"
	"testing"
)

func TestLoadSendsTheKeysOfEveryRepeatedObject(t *testing.T) {
	line := &commandLine{cmd: newLoadCommand()}
	line.read([]string{"--hf-overrides", `{"a": 1, "b": 2}`, "--url", "http://localhost:1", "--hf-overrides", `{"b": 3}`, "--seed", "4", "--seed", "5"})
	want := map[string]any{"model": "m", "hf_overrides": `{"a":1,"b":3}`, "seed": "5"}
	if got := loadArgs("m", line.settings); line.faults != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v (%v), want %v", got, line.faults, want)
	}
}
