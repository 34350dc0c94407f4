package grammar

import (
	"encoding/json"
	"flag"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

var workloadPath = flag.String("workload", "", "the tokens and cases that bench/grammar.py writes")

func cpuNanoseconds() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now)
	return now.Nano()
}

type timing struct {
	Compile int64   `json:"compile"`
	Masks   []int64 `json:"masks"`
}

// TestSpeed is hotseat's half of bench/grammar.py. It also checks that the masks and Advance agree on every token.
func TestSpeed(t *testing.T) {
	if *workloadPath == "" {
		t.Skip("needs -workload")
	}
	var workload struct {
		Tokens  [][]byte
		Special int
		Cases   []struct {
			Schema  string
			Replies [][]int
		}
	}
	text, err := os.ReadFile(*workloadPath)
	if err == nil {
		err = json.Unmarshal(text, &workload)
	}
	if err != nil {
		t.Fatal(err)
	}
	ordinary, start := len(workload.Tokens), cpuNanoseconds()
	vocabulary := NewVocabulary(ordinary+workload.Special, func(id int) ([]byte, bool) {
		if id >= ordinary {
			return nil, true
		}
		return workload.Tokens[id], false
	}, []int{ordinary})
	arranged := cpuNanoseconds() - start

	var timings []*timing
	for _, c := range workload.Cases {
		timings = append(timings, timeCase(t, vocabulary, c.Schema, c.Replies))
	}
	if text, err = json.Marshal(map[string]any{"vocabulary": arranged, "cases": timings}); err == nil {
		err = os.WriteFile(*workloadPath+".out", text, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// timeCase returns nil if the schema is refused, or a reply rejected.
func timeCase(t *testing.T, vocabulary *Vocabulary, schema string, replies [][]int) *timing {
	start := cpuNanoseconds()
	g, err := Compile(t.Context(), JSONSchema([]byte(schema), JSONOptions{}), vocabulary)
	if err != nil {
		return nil
	}
	result := &timing{Compile: cpuNanoseconds() - start, Masks: []int64{}}
	full, mask := fullMask(vocabulary), fullMask(vocabulary)
	for _, reply := range replies {
		m := g.Start()
		for _, token := range reply {
			copy(mask, full)
			start := cpuNanoseconds()
			m.Restrict(mask)
			err := m.Advance(token)
			result.Masks = append(result.Masks, cpuNanoseconds()-start)
			if inMask := mask[token/32]>>(token%32)&1 == 1; inMask != (err == nil) {
				t.Errorf("the mask says %v of token %d, but Advance says %v", inMask, token, err)
			}
			if err != nil {
				return nil
			}
		}
	}
	return result
}
