package loader

import (
	"sync"
	"time"
)

const (
	// slowRead is far longer than a read takes from memory or an SSD, however many run at once.
	slowRead = 100 * time.Millisecond
	// patience is how much time reading one piece at a time may lose before it is given up.
	patience = time.Second
)

// A queue hands pieces to the workers in file order, and decides whether their
// reads may overlap. Memory, SSDs and distant servers need many at once. A
// spinning disk, or a mount that fetches ahead, does far better with one, and
// nothing reliable tells which we have. So when reads are slow the queue tries
// one at a time, and keeps to that for as long as it is no slower.
type queue struct {
	pieces  []piece
	workers int

	mu      sync.Mutex // Guards all below.
	turn    sync.Cond  // Signals the end of a read.
	next    int        // The first piece not handed out.
	reading int
	done    []bool
	bytes   int64 // In the pieces that are done.

	mode   mode
	slow   int           // Overlapping reads in a row that were slow,
	spent  time.Duration // and the time that they took in all.
	credit time.Duration // The time that single reads may still lose.
}

type mode uint8

const (
	overlapping mode = iota
	single
	overlappingForGood
)

func newQueue(pieces []piece, workers int) *queue {
	q := &queue{pieces: pieces, workers: workers, done: make([]bool, len(pieces))}
	q.turn.L = &q.mu
	return q
}

// take gives the index of the next piece, once it may be read. The caller must then call read.
func (q *queue) take() (int, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.mode == single && q.reading > 0 {
		q.turn.Wait()
	}
	if q.next == len(q.pieces) {
		return 0, false
	}
	q.next++
	q.reading++
	return q.next - 1, true
}

// read records that a piece's read has ended, and how long it took.
func (q *queue) read(took time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reading--
	q.turn.Broadcast()
	switch {
	case q.mode == single && q.reading == 0:
		each := q.spent / time.Duration(q.slow*q.workers)
		if q.credit = min(q.credit+each+each/8-took, patience); q.credit < 0 {
			q.mode = overlappingForGood
		}
	case q.mode == overlapping && took < slowRead:
		q.slow, q.spent = 0, 0
	case q.mode == overlapping:
		// One pause of the whole process slows one read of each worker, so wait for more.
		if q.slow, q.spent = q.slow+1, q.spent+took; q.slow == 2*q.workers {
			q.mode, q.credit = single, patience
		}
	}
}

// finish records that a piece has been sent to the ranks.
func (q *queue) finish(i int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.done[i] = true
	q.bytes += q.pieces[i].end - q.pieces[i].start
}

// progress gives the first piece that isn't done, or else the last, and the bytes that are done.
func (q *queue) progress() (first piece, bytes int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := 0
	for i < len(q.done)-1 && q.done[i] {
		i++
	}
	return q.pieces[i], q.bytes
}
