package device

// Rejected is the Token of each Result that follows a wrong guess. The rest of such a Result means nothing.
const Rejected = -1

// Draft says that a Seq is one sure token and then some guesses at those after it. The Seq has an Output for
// each of its tokens, in a row. All of them sample for the Seq's slot, under the same penalties, and none is masked.
//
// A guess is accepted if it is the token sampled just before it, and all earlier guesses are accepted. The Results
// are then those that one step for each token would give, and the slot's history and last token are too.
// A rejected guess leaves its keys and values in the cache, for a later step to overwrite before it reads them.
type Draft struct {
	Len int // How many guesses.

	// Guess i has the slot Slot+i, which is one of the Plan.MaxGuesses that follow the sequences' slots. No two guesses
	// of a step share one. A guess may be Pending, so a draft that earlier steps sampled for those slots stays on the device.
	Slot int

	// A recurrent state can't be wound back, so each token leaves its own: the sure
	// one in the Seq's State.To, and guess i in States[i]. The Seq takes no snapshot.
	States []int

	// Forced, if not 0, is how many of the Results stand, whatever the guesses are. It is for benchmarks.
	Forced int
}

// Accepts reports whether guess i is accepted once all earlier ones are, given whether it is right.
func (d *Draft) Accepts(i int, right bool) bool { return right && d.Forced == 0 || i+1 < d.Forced }

// SlotAt gives the slot whose last token stands for one of the Seq's tokens, if that is Pending.
func (s *Seq) SlotAt(token int) int {
	if s.Draft.Len == 0 || token == 0 {
		return s.Slot
	}
	return s.Draft.Slot + token - 1
}

// StateAfter gives the state to write after one of the Seq's tokens, or after a later one if that needs none of its own.
func (s *Seq) StateAfter(token int) int {
	if s.Draft.Len == 0 || token == 0 {
		return s.State.To
	}
	return s.Draft.States[token-1]
}
