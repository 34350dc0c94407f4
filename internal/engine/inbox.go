package engine

import "sync"

// The inbox is all that callers and the loop share. Nobody waits while holding
// its lock, so callers get answers even when a device hangs.
type inbox struct {
	wake chan struct{} // Holds a signal if there may be mail.

	mu       sync.Mutex
	added    [][]*requestState // Those of each Submit.
	waiting  int               // How many requests that is.
	canceled []int
	reset    bool // The prefix cache is to be emptied.
	resizes  []resize
	open     map[int]*Stream // By id: those that the loop hasn't let go of.
	nextID   int
	stats    Stats // As of the loop's last turn.
	err      error // Why the engine ended.
}

// add numbers requests, has prepare complete each, and passes them to the loop together.
func (in *inbox) add(states []*requestState, prepare func(index, id int)) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.err != nil {
		return in.err
	}
	for i, state := range states {
		prepare(i, in.nextID)
		in.open[in.nextID] = state.stream
		in.nextID++
	}
	in.added, in.waiting = append(in.added, states), in.waiting+len(states)
	in.stats.Waiting += len(states)
	signal(in.wake)
	return nil
}

func (in *inbox) cancel(id int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.canceled = append(in.canceled, id)
	signal(in.wake)
}

func (in *inbox) resetPrefixCache() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.reset = true
	signal(in.wake)
}

func (in *inbox) take() (added [][]*requestState, canceled []int, reset bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	added, canceled, in.added, in.canceled = in.added, in.canceled, nil, nil
	reset, in.reset, in.waiting = in.reset, false, 0
	return added, canceled, reset
}

func (in *inbox) addResize(order resize) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.resizes = append(in.resizes, order)
	signal(in.wake)
}

func (in *inbox) takeResizes() (orders []resize) {
	in.mu.Lock()
	defer in.mu.Unlock()
	orders, in.resizes = in.resizes, nil
	return orders
}

func (in *inbox) forget(id int) {
	in.mu.Lock()
	defer in.mu.Unlock()
	delete(in.open, id)
}

func (in *inbox) post(stats Stats) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stats = stats
	in.stats.Waiting += in.waiting
}

// shut fails every open stream, and all later requests.
func (in *inbox) shut(err error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.err = err
	for _, stream := range in.open {
		stream.fail(err)
	}
}
