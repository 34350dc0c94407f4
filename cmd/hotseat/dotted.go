package main

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/options"
)

// maxKeyDepth is far above the three levels of any real dotted flag.
const maxKeyDepth = 32

// setKey reads vLLM's --FLAG.KEY.KEY VALUE, which sets one key of the flag's JSON object. With a + after
// the last key, VALUE is words with commas between them, and they join that key's list.
func (l *commandLine) setKey(s setting, path string) {
	flag, text := s.flag, s.values[0]
	path, appending := strings.CutSuffix(path, "+")
	keys := strings.Split(strings.ReplaceAll(path, "-", "_"), ".")
	switch {
	case !options.TakesObject(flag):
		l.fail(fmt.Errorf("--%s takes no JSON object, so it has no key %.40s", flag.Name, path))
		return
	case slices.Contains(keys, "") || len(keys) > maxKeyDepth:
		l.fail(fmt.Errorf("--%s.%.60s needs from 1 to %d keys, with one dot before each", flag.Name, path, maxKeyDepth))
		return
	}

	root := l.takeObject(flag)
	object, last := root, keys[len(keys)-1]
	for _, key := range keys[:len(keys)-1] {
		if _, ok := object[key].(map[string]any); !ok {
			object[key] = map[string]any{}
		}
		object = object[key].(map[string]any)
	}
	if appending {
		list, _ := object[last].([]any)
		for word := range strings.SplitSeq(text, ",") {
			list = append(list, word)
		}
		object[last] = list
	} else {
		object[last] = typed(text)
	}
	data, _ := json.Marshal(root) // It holds only strings and decoded JSON.
	s.values = []string{string(data)}
	l.settings = append(l.settings, s)
}

// takeObject removes the flag's earlier setting and gives its object, or else gives an empty one.
func (l *commandLine) takeObject(flag *pflag.Flag) map[string]any {
	for i, s := range slices.Backward(l.settings) {
		if s.flag != flag {
			continue
		}
		if object, ok := typed(s.values[0]).(map[string]any); ok {
			l.settings = slices.Delete(l.settings, i, i+1)
			return object
		}
	}
	return map[string]any{}
}

var shortCount = regexp.MustCompile(`^\d+(\.\d+)?[kKmMgG]$`)

// typed reads a key's value as vLLM does: as JSON, as a count such as 8K, or else as text.
func typed(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber() // A number keeps its digits.
	if json.Valid([]byte(text)) && decoder.Decode(&value) == nil {
		return value
	}
	if count, err := bytesize.Parse(text); err == nil && shortCount.MatchString(text) {
		return count
	}
	return text
}
