package schema

import (
	"net/url"
	"strconv"
	"strings"
)

func draftOf(root *Value) int {
	if uri := root.get("$schema"); uri != nil {
		for name, draft := range map[string]int{"draft-03": 4, "draft-04": 4, "draft-06": 7, "draft-07": 7} {
			if strings.Contains(uri.Text, name) {
				return draft
			}
		}
	}
	return 0
}

// follow returns the value at a JSON Pointer, or nil.
func follow(v *Value, pointer string) *Value {
	for _, key := range strings.Split(pointer, "/")[1:] {
		if i, err := strconv.Atoi(key); err == nil && v.Kind == Array && 0 <= i && i < len(v.Items) {
			v = v.Items[i]
		} else if v = v.get(strings.ReplaceAll(strings.ReplaceAll(key, "~1", "/"), "~0", "~")); v == nil {
			return nil
		}
	}
	return v
}

// identifier returns the URI that a subschema gives itself, or nil.
func (d *Document) identifier(v *Value) *url.URL {
	id := v.get("$id")
	if d.draft == 4 {
		id = v.get("id")
	}
	if id == nil || id.Kind != String || d.draft != 0 && v.get("$ref") != nil && v.parent != nil {
		return nil
	}
	_ = d.budget.Spend(len(id.Text)) // The budget's next user reports the error.
	uri, err := url.Parse(id.Text)
	if err != nil {
		return nil
	}
	return uri
}

// base returns the URI that references inside v are relative to, and the subschema that it names.
func (d *Document) base(v *Value) (*url.URL, *Value) {
	base, resource := &url.URL{Scheme: "schema", Path: "/"}, v
	if v.parent != nil {
		base, resource = d.base(v.parent)
	}
	if id := d.identifier(v); id != nil && d.budget.Spend(40+len(base.Host)+len(base.Path)+len(base.RawQuery)+len(base.Opaque)) == nil {
		if uri := base.ResolveReference(id); withoutFragment(uri) != withoutFragment(base) {
			return uri, v
		}
	}
	return base, resource
}

func withoutFragment(uri *url.URL) string {
	text, _, _ := strings.Cut(uri.String(), "#")
	return text
}

// identify indexes the subschemas that have a URI or an anchor.
func (d *Document) identify() error {
	d.identified = map[string]*Value{}
	for _, v := range d.values {
		id, anchor := d.identifier(v), v.get("$anchor")
		if id == nil && anchor == nil && v.parent != nil {
			continue
		}
		base, resource := d.base(v)
		uri := withoutFragment(base)
		if err := d.budget.Spend(len(uri)); err != nil {
			return err
		}
		d.identified[uri] = resource
		if id != nil && id.Fragment != "" {
			d.identified[uri+"#"+id.Fragment] = v
		}
		if anchor != nil {
			d.identified[uri+"#"+anchor.Text] = v
		}
	}
	return nil
}

// resolve returns the subschema that a $ref refers to. It looks only in the document.
func (d *Document) resolve(ref *Value) (*Value, error) {
	if target := d.targets[ref]; target != nil {
		return target, nil
	}
	uri, err := url.Parse(ref.Text)
	if ref.Kind != String || err != nil {
		return nil, ref.errorf("it must be a URI")
	}
	base, resource := d.base(ref)
	if err := d.budget.Spend(len(ref.Text)); err != nil {
		return nil, err
	}
	var target *Value
	isPointer := uri.Fragment == "" || uri.Fragment[0] == '/'
	if isPointer && strings.HasPrefix(ref.Text, "#") {
		// People give a subschema an id and still mean the root by #.
		if target = follow(resource, uri.Fragment); target == nil {
			target = follow(d.values[0], uri.Fragment)
		}
	} else {
		if d.identified == nil {
			if err := d.identify(); err != nil {
				return nil, err
			}
		}
		name := withoutFragment(base.ResolveReference(uri))
		if resource = d.identified[name]; resource == nil {
			return nil, ref.errorf("%.200q is outside this schema, and nothing is fetched", ref.Text)
		}
		if target = d.identified[name+"#"+uri.Fragment]; isPointer {
			target = follow(resource, uri.Fragment)
		}
	}
	if target == nil {
		return nil, ref.errorf("there is nothing at %.200q", ref.Text)
	}
	d.targets[ref] = target
	return target, nil
}
