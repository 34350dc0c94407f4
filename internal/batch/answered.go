package batch

// Answered counts the results of an earlier run, by the hash of their requests' lines.
// So the input may have grown, or been reordered or corrected, since then. A nil Answered has none.
type Answered struct {
	counts *table
	left   int
}

func newAnswered(most int) (*Answered, error) {
	counts, err := newTable(most)
	if err != nil {
		return nil, err
	}
	return &Answered{counts: counts}, nil
}

// Left is the number of results whose requests haven't been met.
func (a *Answered) Left() int {
	if a == nil {
		return 0
	}
	return a.left
}

// Close frees the table.
func (a *Answered) Close() {
	if a != nil {
		a.counts.close()
	}
}

// add changes a hash's count, and reports whether it could: a count can't be negative.
func (a *Answered) add(hash uint64, change int) (bool, error) {
	if a.Left()+change < 0 {
		return false, nil
	}
	before, err := a.counts.update(hash, func(count int) int { return max(count+change, 0) })
	if err != nil || before+change < 0 {
		return false, err
	}
	a.left += change
	return true, nil
}
