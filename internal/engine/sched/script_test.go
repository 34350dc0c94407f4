package sched

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/hotseat/hotseat/internal/plan"
)

// TestScripts runs the files in testdata, whose commands are:
//
//	new blocks= [window= window-blocks=] [states=] [seqs=] [tokens=] [outputs=] [mixed-prefill=] [short-prefill=] [guesses=] [headroom=] [long-after=] [no-prefix-cache]
//	add id= prompt= new= [first=] [turn=] [salt=] [score] [certain] [priority=] [count=]   the prompt counts up from first, and jumps at position turn
//	step [times=]   plans a step and then records the one before it, as the engine does; prints the last
//	offer id= guesses= [right=]   a step that takes them is recorded at once, with so many accepted
//	end id=
//	reset   empties the prefix cache
//	resize [blocks=] [window-blocks=] [states=]
//	demand
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s script
		datadriven.RunTest(t, path, s.run)
	})
}

type script struct {
	*Scheduler
	seqs   map[int]*Seq
	right  map[*Seq]int // How many of its next draft's guesses are.
	flying []*Seq       // Those that the latest step samples for.
}

func (s *script) run(t *testing.T, d *datadriven.TestData) (out string) {
	arg := func(name string, value int) int {
		d.MaybeScanArgs(t, name, &value)
		return value
	}
	switch d.Cmd {
	case "new":
		var caches plan.Caches
		if d.HasArg("blocks") {
			caches = append(caches, plan.Cache{Blocks: arg("blocks", 0)})
		}
		if d.HasArg("window") {
			caches = append(caches, plan.Cache{Window: arg("window", 0), Blocks: arg("window-blocks", 0)})
		}
		*s = script{seqs: map[int]*Seq{}, right: map[*Seq]int{}, Scheduler: New(Config{
			Caches: caches, States: arg("states", 0), MaxSeqs: arg("seqs", 4), MaxTokens: arg("tokens", 128), MaxOutputs: arg("outputs", 8),
			MixedPrefill: arg("mixed-prefill", 0), ShortPrefill: arg("short-prefill", 0),
			MaxGuesses: arg("guesses", 0), DraftLen: arg("guesses", 0),
			Headroom: arg("headroom", 0), LongAfter: arg("long-after", 0), PrefixCache: !d.HasArg("no-prefix-cache"),
		})}
	case "add":
		request := make([]*Seq, arg("count", 1))
		for i := range request {
			q := &Seq{ID: arg("id", 0) + i, Tokens: count(arg("first", 0), arg("prompt", 0)), Score: d.HasArg("score"), Priority: arg("priority", 0)}
			for at := arg("turn", len(q.Tokens)); at < len(q.Tokens); at++ {
				q.Tokens[at] += 1000 * q.ID
			}
			q.Limit, q.Certain = len(q.Tokens)+arg("new", 0), d.HasArg("certain")
			d.MaybeScanArgs(t, "salt", &q.Salt)
			s.seqs[q.ID], request[i] = q, q
		}
		s.Add(request...)
	case "offer":
		q := s.seqs[arg("id", 0)]
		s.Offer(q, arg("guesses", 0))
		s.right[q] = arg("right", 0)
	case "end":
		s.End(s.seqs[arg("id", 0)])
		out = s.status()
	case "reset":
		s.ResetPrefixCache()
		out = s.status()
	case "resize":
		var blocks []int
		for _, name := range []string{"blocks", "window-blocks"} {
			if d.HasArg(name) {
				blocks = append(blocks, arg(name, 0))
			}
		}
		s.Resize(blocks, arg("states", 0))
		out = s.status()
	case "demand":
		blocks := make([]int, len(s.caches))
		states := s.Demand(blocks)
		out = fmt.Sprintf("blocks=%v states=%d\n", blocks, states)
	case "step":
		for range arg("times", 1) {
			out = s.step() + s.status()
			if err := s.audit(); err != nil {
				t.Fatal(err)
			}
		}
	default:
		t.Fatalf("unknown command %q", d.Cmd)
	}
	return out
}

func (s *script) step() string {
	var out strings.Builder
	var sampled []*Seq
	drafted := false
	for _, c := range s.Plan() {
		fmt.Fprintf(&out, "%d: [%d,%d) slot=%d", c.Seq.ID, c.Start, c.Start+c.Len, c.Slot)
		for _, table := range c.Tables {
			if fmt.Fprintf(&out, " blocks=%v", table.Blocks); table.First > 0 {
				fmt.Fprintf(&out, "@%d", table.First)
			}
		}
		note := func(applies bool, format string, args ...any) {
			if applies {
				fmt.Fprintf(&out, " "+format, args...)
			}
		}
		note(s.states != nil, "state=%d", c.State.To)
		note(c.State.From != c.State.To, "from=%d", c.State.From)
		note(c.State.SnapshotAfter > 0, "snapshot=%d@%d", c.State.Snapshot, c.Start+c.State.SnapshotAfter)
		note(c.First, "first")
		note(c.Long, "long")
		note(c.Start == len(c.Seq.Tokens), "pending")
		note(c.Scores.Len > 0, "scores=[%d,%d)", c.Scores.Start, c.Scores.Start+c.Scores.Len)
		note(c.Sample, "sample")
		note(c.Guesses > 0, "guesses=%d", c.Guesses)
		note(len(c.GuessStates) > 0, "in=%v", c.GuessStates)
		out.WriteByte('\n')
		if c.Sample {
			sampled = append(sampled, slices.Repeat([]*Seq{c.Seq}, 1+min(c.Guesses, s.right[c.Seq]))...)
		}
		drafted = drafted || c.Guesses > 0
	}
	if drafted {
		s.flying, sampled = append(s.flying, sampled...), nil
	}
	for _, q := range s.flying {
		s.Record(q, q.Tokens[len(q.Tokens)-1]+1)
	}
	s.flying = sampled
	return out.String()
}

func (s *script) status() string {
	stats := s.Stats()
	out := fmt.Sprintf("running=%d waiting=%d preemptions=%d hits=%d/%d", stats.Running, stats.Waiting, stats.Preemptions, stats.PrefixHits, stats.PrefixQueries)
	for _, c := range s.caches {
		out += fmt.Sprintf(" free=%v", c.freeOrder())
	}
	if s.states != nil {
		out += fmt.Sprintf(" states=%v snapshots=%d", s.states.freeOrder(), stats.Snapshots)
	}
	return out + "\n"
}

func count(first, n int) []int {
	tokens := make([]int, n)
	for i := range tokens {
		tokens[i] = first + i
	}
	return tokens
}
