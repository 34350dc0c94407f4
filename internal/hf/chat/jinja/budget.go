package jinja

// A step is about the work of reading one variable. These are the rates of larger pieces of work.
const (
	stepsPerScope = 16 // for a turn of a loop, or a call
	stepsPerItem  = 4  // of a list or mapping that is walked or built
	scannedBytes  = 4  // of text that one step reads or writes by the character
	copiedBytes   = 32 // of text that one step copies, compares or searches
)

// A budget bounds the work of one rendering. It counts steps and never reads a
// clock, so a conversation passes or fails alike on an idle and on a busy machine.
type budget struct{ spent, limit int }

func (b *budget) spend(steps int) {
	if b.spent += steps; b.spent > b.limit {
		fail("rendering passes the limit of %d steps", b.limit)
	}
}

// scan charges for one pass over each value's characters or items.
func (b *budget) scan(values ...any) {
	for _, v := range values {
		b.spend(1 + size(v, scannedBytes))
	}
}

// skim is scan for work that treats a text as a block of bytes.
func (b *budget) skim(v any) { b.spend(1 + size(v, copiedBytes)) }

func size(v any, bytesPerStep int) int {
	switch v := v.(type) {
	case string:
		return len(v) / bytesPerStep
	case []any:
		return len(v) * stepsPerItem
	case *Dict:
		return len(v.keys) * stepsPerItem
	}
	return 0
}

// str is the function of that name, with its cost.
func (b *budget) str(v any) string {
	if text, ok := v.(string); ok {
		b.skim(v)
		return text
	}
	text := str(v)
	b.spend(len(text))
	return text
}

// iterate is the function of that name, with its cost. Only a text needs cutting up.
func (b *budget) iterate(v any) []any {
	if text, ok := v.(string); ok {
		b.spend(len(text) * stepsPerItem)
	}
	return iterate(v)
}

// item is the function of that name, with its cost. Finding a text's nth character takes a pass over it.
func (b *budget) item(v, key any) any {
	if b.skim(key); is[string](v) {
		b.scan(v)
	}
	return item(v, key)
}
