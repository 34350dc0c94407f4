package turn

import (
	"cmp"
	"encoding/json"
	"strings"
)

// notInName holds the bytes that end a name which is written without quotes.
const notInName = spaces + `<>[]{}()"`

// tryCalls reads calls if their marker comes next, and reports whether it consumed anything.
// If no spelling gets as far as announcing a call, what they read is ordinary text of the given kind.
func (p *Parser) tryCalls(kind Kind) bool {
	if p.syntax.Calls == nil {
		return false
	}
	start, furthest, calls := p.at, p.at, p.calls
	for _, m := range p.syntax.Calls.markups {
		if m.bare() && (p.answered || kind != Content) || !p.sees(cmp.Or(m.trigger, "{")) {
			continue
		}
		if p.section(m); p.calls > calls {
			return true
		}
		furthest, p.at = max(furthest, p.at), start
	}
	p.at = furthest
	p.spill(kind, start)
	return furthest > start
}

// spill gives back as text what was read since start, in the belief that it was markup.
func (p *Parser) spill(kind Kind, start int) { p.say(kind, p.text[start:p.at]...) }

// section reads a run of calls, and the markers around it.
func (p *Parser) section(m *markup) {
	if !p.expect(m.opening.words...) || !p.call(m) || m.open == "" && m.separator.words == nil {
		return
	}
	for m.close == "" || !p.expect(m.closing.words...) {
		if p.endsWithin(m.closing.words...) {
			return
		}
		start, calls := p.at, p.calls
		p.expect(m.separator.words...)
		if !p.call(m) {
			if p.calls == calls {
				p.spill(Content, start)
			}
			return
		}
	}
}

// call reads one call, and reports whether it was whole.
func (p *Parser) call(m *markup) bool {
	name, calls := "", p.calls
	for i, step := range m.callPattern {
		rest, ok := m.callPattern[i+1:], true
		switch step.slot {
		case nameSlot:
			p.skipSpace()
			name = p.word(notInName, rest.marker())
			ok = p.callable(m, name)
		case idSlot:
			p.word("\n{", rest.marker())
		case objectSlot:
			ok = p.object(m, cmp.Or(rest.marker(), m.close))
		case jsonSlot:
			if ok = p.peek("{"); ok {
				p.announce(name)
				ok = p.copyJSON(p.emitArguments, rest.marker())
			}
		case eachSlot:
			ok = p.arguments(m, name, rest.marker())
		default:
			if ok = p.expect(step.words...); !ok && p.calls > calls && !p.endsWithin(step.words...) {
				p.expect(step.words[0]) // The model left out the rest of the call's end.
			}
		}
		if !ok {
			return false
		}
	}
	return true
}

// callable reports whether a name makes a call. A tool that wasn't offered
// does, if the markup is unmistakable, so that the client can correct the model.
func (p *Parser) callable(m *markup, name string) bool {
	return name != "" && (!m.bare() || p.syntax.tool(name) != nil)
}

// object reads a call that is one JSON object, up to the marker end. Its keys may come in any order.
func (p *Parser) object(m *markup, end string) bool {
	var name string
	arguments, announced := []byte("{}"), false
	if !p.expect("{") {
		return false
	}
	for more := true; more; more = p.expect(",") {
		start := p.at
		key, ok := p.quoted()
		ok = ok && p.expect(":")
		isArguments := !announced && (key == "arguments" || key == "parameters")
		switch {
		case !ok:
		case key == "name" && !announced:
			name, ok = p.quoted()
			ok = ok && p.callable(m, name)
		case isArguments && name != "" && p.peek("{"):
			p.announce(name)
			if announced = true; !p.copyJSON(p.emitArguments, end) {
				return false
			}
		case isArguments:
			arguments, ok = p.heldArguments(end)
		case m.bare() && name == "" && key != "type": // This is an answer in JSON, which must not be held back.
			ok = false
		default:
			ok = p.copyJSON(discard, end)
		}
		if !ok {
			if announced {
				p.spill(Content, start)
			}
			return false
		}
	}
	if closed := p.expect("}"); !announced && closed && name != "" {
		p.announce(name)
		p.emitArguments(arguments...)
		return true
	}
	return announced
}

// quoted reads a JSON string.
func (p *Parser) quoted() (text string, ok bool) {
	var raw []byte
	ok = p.peek(`"`) && p.copyJSON(collect(&raw), "") && json.Unmarshal(raw, &text) == nil
	return text, ok
}

// heldArguments reads arguments that can't be passed on as they come: they precede the name, are null, or are quoted.
func (p *Parser) heldArguments(end string) (arguments []byte, ok bool) {
	if !p.copyJSON(collect(&arguments), end) {
		return nil, false
	}
	var unquoted string
	if json.Unmarshal(arguments, &unquoted) == nil {
		arguments = []byte(cmp.Or(strings.TrimSpace(unquoted), "{}"))
	}
	return arguments, arguments[0] == '{'
}

// arguments reads a call's arguments one by one, up to the marker end, and writes them as a JSON object.
func (p *Parser) arguments(m *markup, name, end string) bool {
	tool := p.syntax.tool(name)
	types, count := tool.types(), 0
	// The call is announced only once an argument or its end shows that it is one.
	begin := func() {
		if count++; count > 1 {
			p.emitArguments(',', ' ')
			return
		}
		p.announce(name)
		p.emitArguments('{')
	}
	for !p.peek(end) {
		start, before := p.at, count
		if count > 0 && p.expect(m.argumentSeparator.words...) && p.peek(end) {
			break
		}
		if !p.argument(m, tool, types, begin) {
			if count > 0 && count == before {
				p.spill(Content, start)
			}
			return false
		}
	}
	if count == 0 {
		begin()
	}
	p.emitArguments('}')
	return true
}

// argument reads one argument. It calls begin before it writes anything.
func (p *Parser) argument(m *markup, tool *Tool, types func(key string) typeSet, begin func()) bool {
	var key string
	var allowed typeSet
	for i, step := range m.argumentPattern {
		rest, ok := m.argumentPattern[i+1:], true
		switch step.slot {
		case keySlot:
			p.skipSpace()
			key = strings.Trim(p.word("\n<>{}", rest.marker()), spaces+`"`)
			allowed, ok = types(key), key != ""
		case isStringSlot:
			if allowed = anyType&^stringType | quotedType; p.word(notInName, rest.marker()) == "true" {
				allowed = stringType
			}
		case textSlot, literalSlot:
			begin()
			p.emitArguments(append(appendString(nil, key), ':', ' ')...)
			if step.slot == literalSlot {
				ok = p.literal(p.emitArguments, m.quote, 0)
			} else {
				ok = p.plainValue(tool, key, allowed, m.argumentPattern[i-1], rest[0])
			}
		default:
			ok = p.expect(step.words...)
		}
		if !ok {
			return false
		}
	}
	return true
}

// plainValue reads a value that is plain text between two steps. Only the white space that
// they have themselves is taken off it. A string is passed on as it comes, and any other value when it ends.
func (p *Parser) plainValue(tool *Tool, key string, allowed typeSet, before, after step) bool {
	_, lead := before.padding()
	trail, _ := after.padding()
	end := after.words[0]
	p.accept(lead)
	start, streams := p.at, allowed == stringType
	if streams {
		p.emitArguments('"')
	}
	if allowed&stringType == 0 { // The strings within such a value may hold the marker.
		p.literal(discard, "", 0)
	}
	var escaped [6]byte
	for p.has(1) && !p.sees(trail+end) && !p.sees(end) {
		if b := p.next(); streams {
			p.emitArguments(appendEscaped(escaped[:0], b)...)
		}
	}
	switch {
	case !p.has(1):
		if !streams {
			p.spill(Content, start)
		}
		return false
	case streams:
		p.emitArguments('"')
	default:
		p.emitArguments(p.syntax.argumentValue(tool, key, allowed, string(p.text[start:p.at]))...)
	}
	return true
}
