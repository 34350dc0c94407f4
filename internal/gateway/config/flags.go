package config

import (
	"encoding/json"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fleet"
)

// maxFlagsBytes bounds a file of flags. A real one has a few hundred bytes, or some thousands with a chat template.
const maxFlagsBytes = 1 << 20

// Flag is one key of the file that vLLM's --config names.
type Flag struct {
	Name   string
	Values []string // As a command line would have them: a list's items, a mapping's JSON, or a scalar as it was written.
	Place  string   // FILE:LINE.
}

// ReadFlags reads such a file, and leaves out the keys that have no value.
// If it has faults, the sound keys come with an error that lists them all.
func ReadFlags(path string, env environ.Env) ([]Flag, error) {
	r := &reader{base: fleet.App{Env: env}, maxBytes: maxFlagsBytes}
	root, err := r.open(path)
	if err != nil {
		return nil, err
	}
	var flags []Flag
	for _, v := range root.entries() {
		flag, earlier := Flag{Name: strings.TrimPrefix(v.key, "--"), Place: fmt.Sprintf("%s:%d", v.file, v.line)}, len(r.faults)
		switch {
		case v.key == "applications":
			return nil, fmt.Errorf("%s is a config of apps, and not vLLM's file of flags: give it as an argument, as in hotseat serve %[1]s", path)
		case strings.Contains(v.key, ":"):
			v.report(unknownKey(v.key, "", nil))
		case v.is(yaml.SequenceNode):
			for _, item := range v.list() {
				flag.Values = append(flag.Values, item.word())
			}
		case v.set():
			flag.Values = []string{v.word()}
		}
		if flag.Values != nil && len(r.faults) == earlier {
			flags = append(flags, flag)
		}
	}
	return flags, r.err()
}

// word gives a value as one word of a command line.
func (v value) word() string {
	if v.is(yaml.MappingNode) {
		return v.asJSON()
	}
	return v.text()
}

// asJSON gives a mapping in the form that vLLM's flags take.
func (v value) asJSON() string {
	var decoded map[string]any
	err := v.node.Decode(&decoded)
	text, errJSON := json.Marshal(decoded)
	if err != nil || errJSON != nil {
		v.fail("can't be written as JSON, which is how vLLM takes it")
	}
	return string(text)
}
