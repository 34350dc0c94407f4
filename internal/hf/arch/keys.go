package arch

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// Limits on what a config may ask for, far above any real model. They keep
// byte counts within an int64, and a made-up config from costing memory.
const (
	maxLayers  = 1 << 10
	maxHeadDim = 1 << 12
	maxSize    = 1 << 24
	maxExperts = 1 << 10 // In a layer.
	maxChosen  = 1 << 5
	maxTaps    = 1 << 4

	// These two are for the whole model.
	maxAllExperts = 1 << 17
	maxParameters = 1 << 46

	// A scale, a cap or an epsilon lies between this and its inverse, so a float32 holds it.
	maxScalar = 1e30
)

// keys is an object of config.json. It keeps the first fault that it meets, so
// that a family reads as a list of facts, with one check at the end.
type keys struct {
	values map[string]json.RawMessage
	path   string // It begins the message of a fault in a nested object.
	err    *error // All the objects of a config share it.
}

func newKeys(values map[string]json.RawMessage) *keys { return &keys{values: values, err: new(error)} }

func (k *keys) fail(format string, args ...any) {
	if *k.err == nil {
		*k.err = errors.New(k.path + fmt.Sprintf(format, args...))
	}
}

// object gives the keys of a nested object, which has none if it is absent.
func (k *keys) object(name string) *keys {
	return &keys{values: get[map[string]json.RawMessage](k, name, nil), path: k.path + name + ": ", err: k.err}
}

// over gives the keys of both objects, with k's value where both have one.
func (k *keys) over(other *keys) *keys {
	values := make(map[string]json.RawMessage, len(other.values)+len(k.values))
	maps.Copy(values, other.values)
	maps.Copy(values, k.values)
	return &keys{values: values, path: k.path, err: k.err}
}

// defaults is what absent keys mean to a family, where its reader would assume something else.
type defaults map[string]any

// nullable lists the keys whose null turns something off. Any other null is the same as absence.
var nullable = []string{"sliding_window", "num_key_value_heads", "attn_logit_softcapping", "final_logit_softcapping"}

// with gives the same keys, with the absent ones filled in.
func (k *keys) with(d defaults) *keys {
	filled := k.over(&keys{}) // A copy, since the caller of Parse keeps its map.
	for name, value := range d {
		if _, stated := k.values[name]; !stated || !k.has(name) && !slices.Contains(nullable, name) {
			filled.values[name], _ = json.Marshal(value)
		}
	}
	return filled
}

// Unsupported is the refusal of a model that is sound, and that another engine may run.
type Unsupported string

func (u Unsupported) Error() string { return string(u) }

// refuse is fail, for a config that is sound but asks for what isn't implemented.
func (k *keys) refuse(format string, args ...any) {
	if *k.err == nil {
		*k.err = Unsupported(k.path + fmt.Sprintf(format, args...))
	}
}

// has reports whether a key has a value other than null.
func (k *keys) has(name string) bool {
	raw, ok := k.values[name]
	return ok && string(raw) != "null"
}

// get gives a key's value, or the fallback if it is absent or null.
func get[T any](k *keys, name string, fallback T) T {
	if !k.has(name) {
		return fallback
	}
	var value T
	if json.Unmarshal(k.values[name], &value) != nil {
		k.fail("%s is %.60s: expected %s", name, k.values[name], jsonKind(value))
		return fallback
	}
	return value
}

func jsonKind(value any) string {
	switch reflect.TypeOf(value).Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice:
		return "a list, each item " + jsonKind(reflect.Zero(reflect.TypeOf(value).Elem()).Interface())
	case reflect.Map:
		return "an object"
	case reflect.Int:
		return "a whole number"
	}
	return "a number"
}

// required, as a fallback, makes a key's absence a fault.
const required = 0

// positive gives a number above zero, and gives 1 after a fault so that arithmetic can go on.
func (k *keys) positive(name string, fallback float64) float64 {
	value := get(k, name, fallback)
	switch {
	case value > 0:
		return value
	case k.has(name):
		k.fail("%s is %v: it must be above 0", name, value)
	default:
		k.fail("%s is missing", name)
	}
	return 1
}

// size gives a count, which some tools write as 4096.0.
func (k *keys) size(name string, fallback int) int { return k.sizeUpTo(name, fallback, maxSize) }

func (k *keys) sizeUpTo(name string, fallback, limit int) int {
	value := k.positive(name, float64(fallback))
	if value > float64(limit) || value != float64(int(value)) {
		k.fail("%s is %v: it must be a whole number, at most %d", name, value, limit)
		return 1
	}
	return int(value)
}

// sizeOrZero gives a count of things that a model may be without.
func (k *keys) sizeOrZero(name string, limit int) int {
	if get(k, name, 0.0) == 0 {
		return 0
	}
	return k.sizeUpTo(name, required, limit)
}

// scalar gives a scale, a cap or an epsilon.
func (k *keys) scalar(name string, fallback float64) float32 {
	value := k.positive(name, fallback)
	if value > maxScalar || value < 1/maxScalar {
		k.fail("%s is %v: it must be between %v and %v", name, value, 1/maxScalar, maxScalar)
		return 1
	}
	return float32(value)
}

// scalarOrZero gives a scalar that a model may be without.
func (k *keys) scalarOrZero(name string) float32 {
	if get(k, name, 0.0) == 0 {
		return 0
	}
	return k.scalar(name, required)
}

// ignored refuses a setting that transformers ignores, and that would change the output if it didn't.
// The config doesn't tell whether the model was trained with it or without.
func (k *keys) ignored(setting string) {
	k.fail("%s, which transformers ignores in this architecture: remove it to run the model as transformers does", setting)
}

// only refuses any value but one, for a switch whose other setting isn't implemented.
func (k *keys) only(name string, supported bool) {
	if get(k, name, supported) != supported {
		k.refuse("%s is %t, which isn't supported", name, !supported)
	}
}

// absent refuses a setting that isn't implemented, unless it is empty.
func (k *keys) absent(name string) {
	if compact := strings.Join(strings.Fields(string(k.values[name])), ""); k.has(name) && compact != "[]" && compact != "{}" {
		k.refuse("%s is set, which isn't supported", name)
	}
}

// spelling gives the alias if the config has it, since transformers then prefers it to the name.
func (k *keys) spelling(name, alias string) string {
	if k.has(alias) {
		return alias
	}
	return name
}

func (k *keys) activation(name, fallback string) Activation {
	switch value := get(k, name, fallback); value {
	case "silu", "swish":
		return SiLU
	case "relu":
		return ReLU
	case "gelu":
		return GELU
	case "gelu_new", "gelu_fast", "gelu_pytorch_tanh":
		return GELUTanh
	default:
		k.refuse("%s is %q, which isn't supported: silu, relu, gelu and gelu_new are", name, value)
		return Identity
	}
}

// evenHeads gives the head size of a family that can't state one.
func (k *keys) evenHeads(hidden, heads int) int {
	if hidden%heads != 0 {
		k.fail("the hidden size, %d, is not a multiple of the %d attention heads", hidden, heads)
	}
	return hidden / heads
}
