package schema

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

const (
	// MaxBytes is the size of the largest schema.
	MaxBytes = 1 << 20
	// MaxDepth is how deep a schema's objects and arrays may nest, and how long a chain of $ref and allOf may be.
	MaxDepth = 128

	maxValues                   = 200_000
	maxNumberBytes, maxExponent = 400, 400 // Every float64 fits.
)

// A Kind is a set of JSON's types.
type Kind uint8

// The kinds of value. Every number is either an Integer or a Fraction.
const (
	Null Kind = 1 << iota
	True
	False
	Integer
	Fraction
	String
	Array
	Object

	boolean = True | False
	number  = Integer | Fraction
	anyKind = ^Kind(0)
)

// A Value is part of a schema's document. Unlike encoding/json's, it keeps the order of keys and knows its path.
type Value struct {
	Kind  Kind
	Text  string   // Text is a string's characters, or how a number, a boolean or null is written.
	Items []*Value // Items holds an array's elements or an object's members.
	Key   string   // Key is the member's name or the element's index.

	parent  *Value
	id      int
	size    int // size is the steps that comparing the value may take.
	members map[string]*Value
	number  *big.Rat
}

// get returns an object's member, or nil. It may be called on nil.
func (v *Value) get(key string) *Value {
	if v == nil {
		return nil
	}
	return v.members[key]
}

// list returns the items of v, which may be nil.
func (v *Value) list() []*Value {
	if v == nil {
		return nil
	}
	return v.Items
}

func (v *Value) path() string {
	if v.parent == nil {
		return "#"
	}
	return v.parent.path() + "/" + strings.NewReplacer("~", "~0", "/", "~1").Replace(v.Key)
}

// errorf returns an error about the keyword whose value is v.
func (v *Value) errorf(format string, args ...any) error {
	return fmt.Errorf("%.60q at %.300s: %w", v.Key, v.path(), fmt.Errorf(format, args...))
}

func (v *Value) equal(w *Value) bool {
	switch {
	case w == nil || v.Kind != w.Kind || len(v.Items) != len(w.Items):
		return false
	case v.number != nil:
		return v.number.Num().Cmp(w.number.Num()) == 0 && v.number.Denom().Cmp(w.number.Denom()) == 0
	case v.Kind == Object:
		return !slices.ContainsFunc(v.Items, func(member *Value) bool { return !member.equal(w.get(member.Key)) })
	}
	return v.Text == w.Text && slices.EqualFunc(v.Items, w.Items, (*Value).equal)
}

// parse reads a document, and returns all of its values with the root first.
func parse(text []byte) ([]*Value, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("its %d bytes are more than the limit of %d", len(text), MaxBytes)
	}
	if err := json.Unmarshal(text, new(json.RawMessage)); err != nil {
		return nil, fmt.Errorf("it is not valid JSON: %w", err)
	}
	p := parser{decoder: json.NewDecoder(bytes.NewReader(text))}
	p.decoder.UseNumber()
	_, err := p.value(nil, "", 0)
	return p.values, err
}

type parser struct {
	decoder *json.Decoder
	values  []*Value
}

func (p *parser) value(parent *Value, key string, depth int) (*Value, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	if len(p.values) == maxValues {
		return nil, fmt.Errorf("it has more than the limit of %d values", maxValues)
	}
	v := &Value{Key: key, parent: parent, id: len(p.values), size: 1 + len(key)/64}
	p.values = append(p.values, v)
	switch token := token.(type) {
	case nil:
		v.Kind, v.Text = Null, "null"
	case bool:
		if v.Kind, v.Text = False, strconv.FormatBool(token); token {
			v.Kind = True
		}
	case string:
		v.Kind, v.Text, v.size = String, token, v.size+len(token)/64
	case json.Number:
		return v, v.setNumber(string(token))
	case json.Delim:
		if depth == MaxDepth {
			return nil, fmt.Errorf("it is nested deeper than the limit of %d", MaxDepth)
		}
		if v.Kind = Array; token == '{' {
			v.Kind, v.members = Object, map[string]*Value{}
		}
		return v, p.items(v, depth+1)
	}
	return v, nil
}

func (p *parser) items(v *Value, depth int) error {
	for p.decoder.More() {
		key := strconv.Itoa(len(v.Items))
		if v.Kind == Object {
			token, err := p.decoder.Token()
			if err != nil {
				return err
			}
			key, _ = token.(string)
		}
		item, err := p.value(v, key, depth)
		if err != nil {
			return err
		}
		if v.get(key) != nil {
			return item.errorf("the key is repeated")
		}
		v.size += item.size
		if v.Items = append(v.Items, item); v.Kind == Object {
			v.members[key] = item
		}
	}
	_, err := p.decoder.Token()
	return err
}

func (v *Value) setNumber(text string) error {
	_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	if n, err := strconv.Atoi(exponent); len(text) > maxNumberBytes || max(n, -n) > maxExponent || n < -maxExponent || errors.Is(err, strconv.ErrRange) {
		return v.errorf("the number is past the limit of %d digits and an exponent of %d", maxNumberBytes, maxExponent)
	}
	v.Kind, v.Text = Fraction, text
	if v.number, _ = new(big.Rat).SetString(text); v.number.IsInt() {
		v.Kind = Integer
	}
	return nil
}
