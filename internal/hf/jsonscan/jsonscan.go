// Package jsonscan reads JSON in place, several times faster than encoding/json does. It is for
// the large files on the path to a model's first token: vocabularies, and lists of tensors.
package jsonscan

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
)

const maxDepth = 32

// A Cursor reads JSON. Its first failure moves it to the end, which ends every loop.
type Cursor struct {
	Data string
	At   int // The next byte to read.
	Err  error
}

// Fail records a fault at the cursor's line, unless there has been one already.
func (c *Cursor) Fail(format string, args ...any) {
	if c.Err != nil {
		return
	}
	if c.At >= len(c.Data) {
		format = "the file is cut short: " + format
	}
	line := 1 + strings.Count(c.Data[:c.At], "\n")
	c.Err, c.At = fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...)), len(c.Data)
}

// Finish gives the first fault. Anything but white space after the cursor is one.
func (c *Cursor) Finish() error {
	if c.Peek(); c.At < len(c.Data) {
		c.Fail("expected the end of the file")
	}
	return c.Err
}

// Peek skips white space and gives the next byte, or 0 at the end.
func (c *Cursor) Peek() byte {
	for at := c.At; at < len(c.Data); at++ {
		if b := c.Data[at]; b != ' ' && b != '\n' && b != '\r' && b != '\t' {
			c.At = at
			return b
		}
	}
	c.At = len(c.Data)
	return 0
}

// Accept reads the next byte if it is b.
func (c *Cursor) Accept(b byte) bool {
	if c.Peek() != b {
		return false
	}
	c.At++
	return true
}

// Expect reads the next byte, which must be b.
func (c *Cursor) Expect(b byte) {
	if !c.Accept(b) {
		c.Fail("expected %q", b)
	}
}

// Each calls item at each element between a pair of brackets.
func (c *Cursor) Each(opening, closing byte, item func()) {
	if c.Expect(opening); c.Accept(closing) {
		return
	}
	for item(); c.Accept(','); {
		item()
	}
	c.Expect(closing)
}

// Key reads the key of an object's member, and its colon.
func (c *Cursor) Key() string {
	key := c.Text()
	c.Expect(':')
	return key
}

// Text reads a string. It gives a slice of the data, unless the string has escapes.
func (c *Cursor) Text() string {
	c.Expect('"')
	start, escaped := c.At, false
	for at := start; at < len(c.Data); at++ {
		switch c.Data[at] {
		case '\\':
			escaped = true
			at++
		case '"':
			if c.At = at + 1; escaped {
				return c.unquote(c.Data[start-1 : c.At])
			}
			return c.Data[start:at]
		}
	}
	c.At = len(c.Data)
	c.Fail("expected the end of a string")
	return ""
}

func (c *Cursor) unquote(quoted string) string {
	if s, err := strconv.Unquote(quoted); err == nil { // Quick, but it lacks \/ and surrogates.
		return s
	}
	var s string
	if err := json.Unmarshal([]byte(quoted), &s); err != nil {
		c.Fail("%v", err)
	}
	return s
}

// Scalar gives the text of a number, true, false or null.
func (c *Cursor) Scalar() string {
	c.Peek()
	start := c.At
	for c.At < len(c.Data) && c.Data[c.At] > ' ' && c.Data[c.At] != ',' && c.Data[c.At] != '}' && c.Data[c.At] != ']' {
		c.At++
	}
	if c.At == start {
		c.Fail("expected a value")
		return ""
	}
	return c.Data[start:c.At]
}

// Skip passes over the value of a member.
func (c *Cursor) Skip() { c.skip(1) }

func (c *Cursor) skip(depth int) {
	switch b := c.Peek(); {
	case depth > maxDepth:
		c.Fail("values nest deeper than the limit of %d", maxDepth)
	case b == '{':
		c.Each('{', '}', func() { c.Key(); c.skip(depth + 1) })
	case b == '[':
		c.Each('[', ']', func() { c.skip(depth + 1) })
	case b == '"':
		c.Text()
	default:
		c.Scalar()
	}
}
