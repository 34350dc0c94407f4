package cpu

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

// phase is one rank's part in a stretch of work whose tasks are independent.
// An operation is one or more phases.
type phase struct {
	// share, if set, makes the phase a collective. It gives this rank's values,
	// and the tasks find every rank's in executor.parts.
	share func() []float32

	samples bool // The phase waits for the step's masks, if it has any.

	tasks func() int // How many the current step has.
	do    func(w *worker, task int)
}

// executor is the state of the step being run.
type executor struct {
	step   *step
	parts  [][]float32
	slots  slots
	shares []layout.Span // Each rank's, of the vocabulary.

	tokenTypes int // How many the model has.
	passes

	workers []*worker
	widest  int // The most columns of a row that a worker must hold.

	phase  int
	ends   []int // For each rank, one past the number that the team gives its last task.
	shared [][]float32
}

// worker is one thread's scratch space.
type worker struct {
	product        kernel.Product
	widenedWeights kernel.Widened
	row            []float32 // executor.widest values.
	gate, up       []float32 // A task's product, before its activation.
	term           []float32 // A task's product by an adapter's A or B.
	attentionScratch
	recurrenceScratch
}

// compile records every rank's program, and gives each thread the scratch space that they need.
func (g *group) compile(forward func(rank int, ops device.Ops)) error {
	for i, r := range g.ranks {
		r.recordAngles()
		if forward(i, r); r.predictor != nil {
			r.recordPasses()
		}
		if first := g.ranks[0]; len(r.program) != len(first.program) {
			r.misuse = errors.Join(r.misuse, fmt.Errorf("its operations differ from rank %d's", first.index))
		}
		if r.misuse != nil {
			return fmt.Errorf("rank %d: %w", r.index, r.misuse)
		}
	}
	for range threads() {
		g.workers = append(g.workers, &worker{
			row:              make([]float32, g.widest),
			gate:             make([]float32, bandRows*kernel.Width),
			up:               make([]float32, bandRows*kernel.Width),
			term:             make([]float32, bandRows*kernel.Width),
			attentionScratch: g.newAttentionScratch(),

			recurrenceScratch: g.newRecurrenceScratch(),
		})
	}
	g.ends, g.shared = make([]int, len(g.ranks)), make([][]float32, len(g.ranks))
	return nil
}

// lead runs the queued steps until the group closes.
func (g *group) lead() {
	team, do := newTeam(len(g.workers)), g.do
	defer team.stop()
	run := func(s *step, phases layout.Span) error {
		g.step = s
		return g.run(team, do, phases)
	}
	for s := range g.queued {
		if g.slots.restore(s.Histories); g.ranks[0].predictor != nil {
			s.err = g.predictAround(s, run)
		} else {
			s.err = run(s, layout.Span{Len: len(g.ranks[0].program)})
		}
		g.finished <- s
		// The team may hold all of Go's processors. Let the engine answer this
		// step and plan another before the next one takes them again.
		runtime.Gosched()
	}
}

func (g *group) run(team *team, do func(member, task int), phases layout.Span) error {
	for g.phase = phases.Start; g.phase < phases.Start+phases.Len; g.phase++ {
		if g.closed.Load() {
			return errClosed
		}
		if err := g.exchange(); err != nil {
			return err
		}
		if g.ranks[0].program[g.phase].samples && len(g.step.masked) > 0 {
			if _, open := <-g.masksReady; !open {
				return errClosed
			}
		}
		tasks := 0
		for i, r := range g.ranks {
			tasks += r.program[g.phase].tasks()
			g.ends[i] = tasks
		}
		team.run(tasks, do)
		if g.advanced != nil {
			g.advanced()
		}
	}
	return nil
}

// exchange gathers every rank's values, if the phase is a collective.
func (g *group) exchange() (err error) {
	if g.ranks[0].program[g.phase].share == nil {
		return nil
	}
	for i, r := range g.ranks {
		g.shared[i] = r.program[g.phase].share()
	}
	g.exchanging.Store(true)
	g.parts, err = g.world.Exchange(g.shared)
	g.exchanging.Store(false)
	return err
}

// do hands one of the team's tasks to the rank that it belongs to.
func (g *group) do(member, task int) {
	i, first := 0, 0
	for task >= g.ends[i] {
		i, first = i+1, g.ends[i]
	}
	g.ranks[i].program[g.phase].do(g.workers[member], task-first)
}

// rowsPerTask makes a task of row-by-row work worth handing to another thread.
const rowsPerTask = 4

// eachRow makes a phase that treats each row of an extent by itself.
func (r *rank) eachRow(extent layout.Extent, do func(w *worker, row int)) phase {
	return phase{
		tasks: func() int { return divideUp(r.step.count(extent), rowsPerTask) },
		do: func(w *worker, task int) {
			for row := task * rowsPerTask; row < min((task+1)*rowsPerTask, r.step.count(extent)); row++ {
				do(w, row)
			}
		},
	}
}

func (r *rank) record(phases ...phase) { r.program = append(r.program, phases...) }

// require notes an operation whose arguments don't fit each other, which the
// kernels would take on trust.
func (r *rank) require(ok bool, format string, args ...any) {
	if !ok && r.misuse == nil {
		r.misuse = fmt.Errorf(format, args...)
	}
}

// firstRankOnly leaves a phase to the first local rank, for work that serves them all.
func (r *rank) firstRankOnly(p phase) phase {
	if r != r.ranks[0] {
		p.tasks = func() int { return 0 }
	}
	return p
}
