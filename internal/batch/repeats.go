package batch

import (
	"cmp"
	"encoding/json"
	"fmt"
)

// maxRepeatWarnings keeps a file whose ids are all alike from flooding the terminal.
const maxRepeatWarnings = 10

// repeats warns of lines that share a custom_id, since their results can't be told apart by it.
type repeats struct {
	warn  func(string)
	first *table // The number of the first line with each id. Nil once it has failed.
	found int
}

func newRepeats(warn func(string)) *repeats {
	r := &repeats{warn: warn}
	if warn != nil {
		var err error
		r.first, err = newTable(1 << 12)
		r.giveUpOn(err)
	}
	return r
}

// giveUpOn ends the search if err isn't nil. A warning isn't worth stopping a run for.
func (r *repeats) giveUpOn(err error) {
	if err != nil {
		r.warn(fmt.Sprintf("not looking for repeated custom_ids, after an error in %v", err))
		r.close()
	}
}

// check warns if a line repeats an earlier one's id. It reports whether the line is known to be the first with its id.
func (r *repeats) check(l line) (first bool) {
	if r.first == nil {
		return false
	}
	id := salvage(l.text).CustomID
	if id == nil || string(id) == "null" {
		return false
	}
	var text string
	if json.Unmarshal(id, &text) == nil { // A string has more than one spelling.
		id = fmt.Appendf(nil, "%q", text)
	}
	earlier, err := r.first.update(digest(id), func(number int) int { return cmp.Or(number, l.number) })
	if r.giveUpOn(err); earlier == 0 {
		return err == nil
	}
	if r.found++; r.found <= maxRepeatWarnings {
		r.warn(fmt.Sprintf("line %d has the same custom_id as line %d, %.80s: each gets a result, whose id ends in its line's number", l.number, earlier, id))
	}
	return false
}

func (r *repeats) close() {
	if r.first == nil {
		return
	}
	r.first.close()
	if r.first = nil; r.found > maxRepeatWarnings {
		r.warn(fmt.Sprintf("%d more lines repeat a custom_id", r.found-maxRepeatWarnings))
	}
}
