package jinja

import (
	"os"
	"strings"
	"testing"
	"time"
)

// Package chat compares the language with transformers. These tests are about faulty templates.

func run(source string) (string, error) {
	template, err := Compile(source)
	if err != nil {
		return "", err
	}
	return template.render(nil, time.Time{}, maxSteps/100)
}

func TestLimits(t *testing.T) {
	const grow = "{% set n = namespace(v=[0]) %}{% for _ in range(200) %}{% set n.v = "
	for name, source := range map[string]string{
		"source":      strings.Repeat("a", maxSource+1),
		"brackets":    "{{ " + strings.Repeat("(", 1e5) + " }}",
		"signs":       "{{ " + strings.Repeat("-", 1e5) + "1 }}",
		"negations":   "{{ " + strings.Repeat("not ", 1e5) + "1 }}",
		"blocks":      strings.Repeat("{% if 1 %}", 1e3),
		"recursion":   "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}",
		"loops":       "{% set r = range(9999) %}{% for _ in r %}{% for _ in r %}{% for _ in r %}{% endfor %}{% endfor %}{% endfor %}",
		"range":       "{{ range(10 ** 15) }}",
		"repetition":  "{{ 'ab' * 10 ** 15 }}",
		"replacement": "{{ ('a' * 99999).replace('a', 'b' * 99999) }}",
		"doubling":    grow + "n.v + n.v %}{% endfor %}",
		"deep value":  grow + "[n.v] %}{% endfor %}{{ n.v }}",
		"wide value":  grow + "[n.v, n.v] %}{% if loop.index > 80 %}{{ n.v == n.v }}{% endif %}{% endfor %}",
	} {
		if _, err := run(source); err == nil || !strings.Contains(err.Error(), "limit") {
			t.Errorf("%s: got %v, want a limit", name, err)
		}
	}
}

// Each of these templates would run long, through another kind of work.
func TestEveryKindOfWorkCountsAsSteps(t *testing.T) {
	const (
		values = "{% set text = 'a ' * 200000 %}{% set many = range(20000) %}"
		often  = values + "{% for _ in range(999) %}{% set x = WORK %}{% endfor %}"
	)
	templates := map[string]string{
		"calls":       "{% macro m(n) %}{% if n %}{{ m(n - 1) }}{{ m(n - 1) }}{% endif %}{% endmacro %}{{ m(40) }}",
		"mapping":     values + "{{ ([text] * 50000)|map('title')|length }}",
		"sorting":     values + "{{ ([text] * 50000)|sort|length }}",
		"summing":     values + "{{ ([[1]] * 50000)|sum(start=[])|length }}",
		"shared list": values + "{{ many[1:] + [0] in [many[1:] + [1]] * 50000 }}",
		"stripping":   values + "{{ text.strip('b' * 999999 + text) }}",
	}
	for _, work := range []string{
		"text + text", "text ~ many", "'b' in text", "-1 in many", "text[9]", "text[9:10]", "many[1:]", "text|length", "text|list",
		"text.split()", "text.upper()", "many|tojson", "many|select('odd')", "many.count(1)", "range(20000)", "'%s' % [many]",
	} {
		templates[work] = strings.Replace(often, "WORK", work, 1)
	}
	for name, source := range templates {
		if _, err := run(source); err == nil || !strings.Contains(err.Error(), "limit of 1000000 steps") {
			t.Errorf("%s: got %v, want the limit on steps", name, err)
		}
	}
}

// The answers are those of vLLM's rules for detecting the content format.
func TestLoopsOverParts(t *testing.T) {
	const macro = "{% macro show(n, c) %}{% for p in c %}{% endfor %}{% endmacro %}"
	each := func(body string) string { return "{% for m in messages %}" + body + "{% endfor %}" }
	over := func(source string) string { return "{% for p in " + source + " %}{% endfor %}" }
	for source, want := range map[string]bool{
		each("{{ m.content }}"):    false,
		each(over("m.tool_calls")): false,
		each(over("m.content")):    true,
		each(over("m['content']")): true,
		each(over("(m.content[1:] | selectattr('type', 'equalto', 'text')) | list")): true,
		each(over("m.content if m.content is mapping")):                              true,
		each(over("m.content.split(',')")):                                           false,
		each(over("m.content[0]")):                                                   false,
		each(over("m.content + []")):                                                 false,
		each("{% set content = m.content %}" + over("content")):                      true,
		over("messages[0].content"):                                                  false,
		"{% for m in documents %}" + over("m.content") + "{% endfor %}":              false,

		"{% set a = messages[1:] %}{% set b = a|list %}{% for m in b %}" + over("m.content") + "{% endfor %}":         true,
		"{% set ns = namespace(n=1, all=messages) %}{% for m in ns.all %}" + over("m.content") + "{% endfor %}":       true,
		"{% set ns = namespace() %}{% set ns.a = messages %}{% for m in ns.a %}" + over("m.content") + "{% endfor %}": true,

		macro + each("{{ show([1, 2], m.content) }}"):                    true,
		macro + each("{{ show(c=m.content) }}"):                          true,
		macro + each("{{ show(m.content, m.tool_calls) }}"):              false,
		"{% macro show(content) %}" + over("content") + "{% endmacro %}": false,
	} {
		template, err := Compile(source)
		if err != nil || template.LoopsOverParts() != want {
			t.Errorf("%s: got %v and the error %v", source, !want, err)
		}
	}
}

// What Jinja has and this package lacks must fail, by name.
func TestNothingIsSkipped(t *testing.T) {
	for source, want := range map[string]string{
		"{{ 'a'|center }}":                          "center",
		"{{ 'a' is lower }}":                        "lower",
		"{{ 'a'.zfill(2) }}":                        "zfill",
		"{{ 1.5|round(method='ceil') }}":            "method",
		"{{ '{:>4}'.format(1) }}":                   ":>4",
		"{{ '%5s' % 1 }}":                           "%5",
		"{{ strftime_now('%U') }}":                  "%U",
		"{% call m() %}{% endcall %}":               "call",
		"{% for a in [] recursive %}{% endfor %}":   "recursive",
		"{% for a in [1] %}{% endfor %}{% break %}": "break",
	} {
		if got, err := run(source); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %q, %v; want an error that names %s", source, got, err, want)
		}
	}
}

func FuzzTemplate(f *testing.F) {
	snippets, err := os.ReadFile("../testdata/snippets.txt")
	if err != nil {
		f.Fatal(err)
	}
	for line := range strings.Lines(string(snippets)) {
		f.Add(strings.ReplaceAll(line, "⏎", "\n"))
	}
	f.Fuzz(func(t *testing.T, source string) {
		first, _ := run(source)
		if second, _ := run(source); first != second {
			t.Errorf("got %q, then %q", first, second)
		}
	})
}
