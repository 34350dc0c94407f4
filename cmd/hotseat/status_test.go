package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/fleet"
)

func TestStatusAddsUpTheHoldersOfAnOlderServer(t *testing.T) {
	const reply = `{"apps": [], "devices": [{"name": "cpu", "usable_bytes": 8388608, "holders": [{"app": "a", "bytes": 1048576}, {"app": "b", "bytes": 2097152}]}]}`
	var status fleet.Status
	if err := json.Unmarshal([]byte(reply), &status); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := printStatus(&out, status); err != nil || !strings.Contains(out.String(), "3.00 MiB  8.00 MiB  a, b") {
		t.Errorf("got %q, %v", out.String(), err)
	}
}
