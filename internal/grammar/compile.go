package grammar

import (
	"context"
	"errors"
	"fmt"

	"github.com/hotseat/hotseat/internal/grammar/dfa"
	"github.com/hotseat/hotseat/internal/grammar/schema"
)

const (
	maxRepeat = 1 << 30 // A count is a number in a term, so a large one costs nothing.
	termSteps = 40      // termSteps is what a term takes from the budget.
)

// A Grammar is a compiled Expr with its cache of masks. Any number of goroutines may share it.
type Grammar struct {
	vocabulary *Vocabulary
	root       *term
	automaton  *automaton
}

// Compile parses and checks an Expr. Every error is the fault of the input, or wraps the context's.
func Compile(ctx context.Context, e Expr, vocabulary *Vocabulary) (*Grammar, error) {
	c := &compiler{
		vocabulary: vocabulary,
		budget:     dfa.NewBudget(ctx),
		built:      map[Expr]*term{},
		absorbing:  map[*dfa.DFA][]bool{},
		unmarked:   map[unmarked]*dfa.DFA{},
		documents:  map[string]*schema.Document{},
		names:      map[*term]string{},
	}
	c.empty, c.nothing = c.add(form{op: opEmpty}), c.add(form{op: opChoice})
	root := c.expr(e)
	if c.err != nil {
		return nil, c.err
	}
	c.analyze()
	if !root.viable {
		return nil, errors.New("no text can satisfy the constraint")
	}
	if err := c.checkLeftRecursion(); err != nil {
		return nil, err
	}
	g := &Grammar{vocabulary: vocabulary, root: root, automaton: newAutomaton(c.empty, uint64(len(c.terms)))}
	// The first mask is often the dearest, and here it delays no other sequence.
	first := g.Start()
	if first.Restrict(nil); first.cursor.exhausted() {
		return nil, errWork
	}
	return g, nil
}

// A compiler makes the terms of one grammar. It keeps its first error, and front ends stop when they see one.
type compiler struct {
	vocabulary     *Vocabulary
	budget         *dfa.Budget
	err            error
	terms          []*term // terms is indexed by id.
	empty, nothing *term
	built          map[Expr]*term
	absorbing      map[*dfa.DFA][]bool // absorbing says which states of each DFA read any plain text.
	unmarked       map[unmarked]*dfa.DFA
	documents      map[string]*schema.Document
	names          map[*term]string // names holds the rules of GBNF grammars.
}

func (c *compiler) fail(err error) *term {
	if c.err == nil {
		c.err = err
	}
	return c.nothing
}

func (c *compiler) expr(e Expr) *term {
	if e.build == nil || c.err != nil {
		return c.empty
	}
	if c.built[e] == nil {
		c.built[e] = (*e.build)(c)
	}
	return c.built[e]
}

func (c *compiler) exprs(list []Expr) []*term {
	terms := make([]*term, len(list))
	for i, e := range list {
		terms[i] = c.expr(e)
	}
	return terms
}

func (c *compiler) spend(steps int) {
	if err := c.budget.Spend(steps); err != nil {
		c.fail(err)
	}
}

func (c *compiler) add(f form) *term {
	c.spend(termSteps)
	t := &term{form: f, id: uint64(len(c.terms))}
	c.terms = append(c.terms, t)
	return t
}

func (c *compiler) chars(set dfa.Set) *term {
	if len(set) == 0 {
		return c.nothing
	}
	return c.add(form{op: opChars, source: &source{set: set}})
}

func (c *compiler) literal(text string) *term {
	if text == "" {
		return c.empty
	}
	c.spend(len(text) / 8)
	return c.add(form{op: opLiteral, source: &source{text: text}})
}

// automaton matches the texts of a language that have up to most characters.
func (c *compiler) automaton(language *dfa.DFA, most int, escaped bool) *term {
	if language.Empty() || most != Unbounded && int(language.States[0].Distance) > most {
		return c.nothing
	}
	if c.absorbing[language] == nil {
		c.absorbing[language] = language.Absorbs(plain)
	}
	t := c.add(form{op: opAutomaton, most: int32(most), source: &source{dfa: language, absorbs: c.absorbing[language], escaped: escaped}})
	t.absorbs = most == Unbounded && t.source.absorbs[0]
	return t
}

func (c *compiler) sequence(parts ...*term) *term {
	t := c.empty
	for i := len(parts) - 1; i >= 0; i-- {
		if t == c.empty {
			t = parts[i]
		} else if parts[i] != c.empty {
			t = c.add(form{op: opConcat, head: parts[i], tail: t})
		}
	}
	return t
}

func (c *compiler) choice(alternatives ...*term) *term {
	if len(alternatives) == 1 {
		return alternatives[0]
	}
	t := c.rule()
	c.spend(2 * len(alternatives))
	t.alternatives = alternatives
	return t
}

// rule returns a choice whose alternatives the caller sets later, so that they can refer to it.
func (c *compiler) rule() *term { return c.add(form{op: opChoice}) }

func (c *compiler) repeat(t *term, least, most int) *term {
	switch most {
	case 0:
		return c.empty
	case 1:
		if least == 1 {
			return t
		}
	}
	return c.add(form{op: opRepeat, head: t, least: int32(least), most: int32(most)})
}

func (c *compiler) optional(t *term) *term { return c.repeat(t, 0, 1) }

// analyze finds the viable and the nullable terms. Both are least fixed points, which spread from the leaves to the
// terms that use them.
func (c *compiler) analyze() {
	type use struct{ user, next int32 }
	uses, first := make([]use, 1, 2*len(c.terms)), make([]int32, len(c.terms))
	for _, t := range c.terms {
		for _, parts := range [][]*term{{t.head, t.tail}, t.alternatives} {
			for _, part := range parts {
				if part != nil {
					uses = append(uses, use{int32(t.id), first[part.id]})
					first[part.id] = int32(len(uses) - 1)
				}
			}
		}
	}
	spread := func(flag func(*term) *bool, leaf func(*term) bool) {
		var stack []*term
		for _, t := range c.terms {
			if t.op == opEmpty || t.op == opRepeat && t.least == 0 || t.source != nil && leaf(t) {
				*flag(t), stack = true, append(stack, t)
			}
		}
		for len(stack) > 0 {
			part := stack[len(stack)-1]
			stack = stack[:len(stack)-1]
			for u := first[part.id]; u != 0; u = uses[u].next {
				if t := c.terms[uses[u].user]; !*flag(t) && (t.op != opConcat || *flag(t.head) && *flag(t.tail)) {
					*flag(t), stack = true, append(stack, t)
				}
			}
		}
	}
	spread(func(t *term) *bool { return &t.viable }, func(*term) bool { return true })
	spread(func(t *term) *bool { return &t.nullable }, func(t *term) bool {
		return t.op == opAutomaton && t.source.dfa.States[0].Distance == 0
	})
}

// checkLeftRecursion refuses a rule that can reach itself before it reads anything, since its derivative would be
// defined by itself. Only GBNF can express one.
func (c *compiler) checkLeftRecursion() error {
	if len(c.names) == 0 {
		return nil
	}
	const open, done = 1, 2
	marks := make([]uint8, len(c.terms))
	// cycle returns a term that t reaches while that term is still open. Every cycle passes through a rule.
	var cycle func(t, rule *term) *term
	cycle = func(t, rule *term) *term {
		if t == nil || !t.viable || marks[t.id] == done {
			return nil
		}
		if c.names[t] != "" {
			rule = t
		}
		if marks[t.id] == open {
			return rule
		}
		marks[t.id] = open
		found := cycle(t.head, rule)
		if found == nil && t.op == opConcat && t.head.nullable {
			found = cycle(t.tail, rule)
		}
		for i := 0; found == nil && i < len(t.alternatives); i++ {
			found = cycle(t.alternatives[i], rule)
		}
		marks[t.id] = done
		return found
	}
	for _, t := range c.terms {
		if c.names[t] != "" {
			if rule := cycle(t, t); rule != nil {
				return fmt.Errorf("grammar: rule %q has indirect left recursion, which is not supported", c.names[rule])
			}
		}
	}
	return nil
}
