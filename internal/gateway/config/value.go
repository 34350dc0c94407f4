package config

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/options"
)

// reader collects the faults and notes of one config. Values record a fault and
// return a default, so the schema reads straight down and reports all at once.
type reader struct {
	base     fleet.App
	remote   bool  // The config came over the network.
	maxBytes int64 // The most that a file may have, or 0 for no limit.
	faults   []error
	notes    []string
}

func (r *reader) err() error { return errors.Join(r.faults...) }

// value is a place in a document. Absent and null are the same.
type value struct {
	r    *reader
	file string
	line int
	key  string     // What messages call it.
	node *yaml.Node // Never an alias. Nil if absent.
}

func (v value) child(key string, node *yaml.Node) value {
	c := value{r: v.r, file: v.file, line: v.line, key: key, node: node}
	if node != nil {
		c.line = node.Line
		c.node = cmp.Or(node.Alias, node)
	}
	return c
}

func (v value) set() bool { return v.node != nil && v.node.ShortTag() != "!!null" }

func (v value) is(kind yaml.Kind) bool { return v.set() && v.node.Kind == kind }

// at prefixes a message with the value's file and line.
func (v value) at(message string) string {
	if v.file == "" {
		return message
	}
	return fmt.Sprintf("%s:%d: %s", v.file, v.line, message)
}

func (v value) report(message string) {
	// An anchor that several apps use has its fault only once.
	if message = v.at(message); !slices.ContainsFunc(v.r.faults, func(err error) bool { return err.Error() == message }) {
		v.r.faults = append(v.r.faults, errors.New(message))
	}
}

// fail records a sentence whose subject is the value.
func (v value) fail(format string, args ...any) {
	v.report(cmp.Or(v.key, "the config") + " " + fmt.Sprintf(format, args...))
}

func (v value) note(message string) {
	if message = v.at(message); !slices.Contains(v.r.notes, message) {
		v.r.notes = append(v.r.notes, message)
	}
}

// expect reports whether the value is set and of this kind, and fails it if it
// is of another. It never quotes the value, which may be a misplaced secret.
func (v value) expect(kind yaml.Kind) bool {
	if v.set() && !v.is(kind) {
		names := map[yaml.Kind]string{yaml.MappingNode: "keys and values", yaml.SequenceNode: "a list", yaml.ScalarNode: "a single value"}
		advice := ""
		if strings.Contains(v.node.Value, "\u00a0") { // After a colon, it keeps a key from being one.
			advice = ": it has a no-break space, so use a plain one"
		}
		v.fail("must be %s, not %s%s", names[kind], names[v.node.Kind], advice)
	}
	return v.is(kind)
}

// text is a scalar as it was written, so that a name such as 1.10 keeps its zero.
func (v value) text() string {
	if !v.expect(yaml.ScalarNode) {
		return ""
	}
	return v.node.Value
}

// number is a number, quoted or not, of at least least.
func (v value) number(least, unset float64) float64 {
	if !v.expect(yaml.ScalarNode) {
		return unset
	}
	n, err := strconv.ParseFloat(strings.TrimSpace(v.node.Value), 64)
	switch {
	case err != nil || math.IsNaN(n):
		v.fail("must be a number, not %q", v.node.Value)
	case n < least:
		v.fail("must be at least %v, not %s", least, v.node.Value)
	case n > math.MaxInt32:
		v.fail("must be at most %d, not %s", math.MaxInt32, v.node.Value)
	default:
		return n
	}
	return unset
}

func (v value) integer(least, unset int) int {
	n := v.number(float64(least), float64(unset))
	if n != math.Trunc(n) {
		v.fail("must be a whole number, not %v", n)
		return unset
	}
	return int(n)
}

func (v value) seconds(unset time.Duration) time.Duration {
	return time.Duration(v.number(0, unset.Seconds()) * float64(time.Second))
}

func (v value) boolean() bool {
	var b bool
	if v.expect(yaml.ScalarNode) && v.node.Decode(&b) != nil {
		v.fail("must be true or false, not %q", v.node.Value)
	}
	return b
}

func (v value) list() []value {
	if !v.expect(yaml.SequenceNode) {
		return nil
	}
	items := make([]value, len(v.node.Content))
	for i, node := range v.node.Content {
		items[i] = v.child(fmt.Sprintf("%s[%d]", v.key, i), node)
	}
	return items
}

// entries gives a mapping's values in order, each at its key's line, and then
// those that it merges with << and doesn't override.
func (v value) entries() []value { return v.merge(nil, map[*yaml.Node]bool{}) }

func (v value) merge(into []value, visited map[*yaml.Node]bool) []value {
	if !v.expect(yaml.MappingNode) || visited[v.node] {
		return into
	}
	visited[v.node] = true
	var merged []value
	overriding := len(into)
	for pair := range slices.Chunk(v.node.Content, 2) {
		entry := v.child(pair[0].Value, pair[1])
		entry.line = pair[0].Line
		earlier := slices.IndexFunc(into, func(other value) bool { return other.key == entry.key })
		switch {
		case entry.key == "<<" && entry.is(yaml.SequenceNode):
			merged = append(merged, entry.list()...)
		case entry.key == "<<":
			merged = append(merged, entry)
		case earlier < 0:
			into = append(into, entry)
		case earlier >= overriding:
			entry.fail("is already set on line %d", into[earlier].line)
		}
	}
	for _, source := range merged {
		into = source.merge(into, visited)
	}
	return into
}

// object is a mapping whose values can be looked up.
type object struct {
	value
	fields []value
	faulty bool // A missing key may be the fault that is already recorded.
}

// anyKeys reads a mapping whose keys are another program's business.
func (v value) anyKeys() object { return object{value: v, fields: v.entries()} }

// object reads a mapping that may have only these keys.
func (v value) object(known ...string) object {
	o := object{value: v, fields: v.entries(), faulty: v.set() && !v.is(yaml.MappingNode)}
	for _, field := range o.fields {
		// Ray's indifference lets files keep their anchors under top-level keys of their own.
		if slices.Contains(known, field.key) || v.key == "" && definesAnchor(field.node) {
			continue
		}
		o.faulty = true
		field.report(unknownKey(field.key, cmp.Or(v.key, "the config"), known))
	}
	return o
}

// parents says where the keys go that people often put one level too high.
var parents = map[string]string{
	"import_path": "an entry of applications", "args": "an entry of applications", "deployments": "an entry of applications",
	"model": "args", "engine": "args", "command": "args", "tensor_parallel_size": "args", "env_vars": "runtime_env", "num_gpus": "ray_actor_options",
	"num_replicas": "an entry of deployments", "autoscaling_config": "an entry of deployments",
	"min_replicas": "autoscaling_config", "max_replicas": "autoscaling_config",
}

func unknownKey(key, parent string, known []string) string {
	// Without that space, YAML takes the value, which may be a secret, as part of the key.
	if key, _, joined := strings.Cut(key, ":"); joined {
		return fmt.Sprintf("%q needs a space after its colon", key)
	}
	advice := "remove it, or check its indentation"
	if right, ok := parents[key]; ok {
		advice = "it belongs under " + right
	} else if nearest := options.Nearest(key, known); nearest != "" {
		advice = "did you mean " + nearest + "?"
	}
	return fmt.Sprintf("unknown key %q in %s: %s", key, parent, advice)
}

func definesAnchor(node *yaml.Node) bool {
	return node.Anchor != "" || slices.ContainsFunc(node.Content, definesAnchor)
}

func (o object) get(key string) value {
	if i := slices.IndexFunc(o.fields, func(field value) bool { return field.key == key }); i >= 0 {
		return o.fields[i]
	}
	return o.child(key, nil)
}

func (o object) require(key string) value {
	v := o.get(key)
	if (!v.set() || v.is(yaml.ScalarNode) && v.node.Value == "") && !o.faulty {
		o.fail("needs %s", key)
	}
	return v
}

// ignore notes that these keys have no effect, where they ask for something.
func (o object) ignore(why string, keys ...string) {
	for _, key := range keys {
		if v := o.get(key); v.is(yaml.ScalarNode) || v.set() && len(v.node.Content) > 0 {
			v.note(strings.TrimSuffix(key+" has no effect: "+why, ": "))
		}
	}
}

// either picks whichever of two spellings of one setting is set. Both may be, if they agree.
func either(current, old value) value {
	if !current.set() {
		return old
	}
	if old.set() && old.text() != current.text() {
		old.fail("is %s, but %s on line %d is %s: keep one of them", old.text(), current.key, current.line, current.text())
	}
	return current
}
