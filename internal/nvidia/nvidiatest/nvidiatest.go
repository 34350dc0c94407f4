// Package nvidiatest stands in for NVIDIA's driver, NVML, NVRTC, cuBLAS and NCCL,
// so that tests can run the hotseat binary on several cards without having any.
//
// Kernels compute nothing, so every token is 0. But streams keep their order, NCCL's
// work waits for every card, and a call that could deadlock real cards fails the test.
// The stand-ins are in c/, and c/rules.c has the rules.
package nvidiatest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Config describes a machine. A version is 12020 for 12.2, and an architecture is 86 for 8.6.
type Config struct {
	Cards   int     // Up to 8. The default is 1.
	Arch    int     // The default is 80.
	Bytes   int64   // Each card's memory. The default is 8 GiB.
	Unified bool    // The cards share the host's memory, and NVML gives no figure for it.
	CUDA    int     // The driver's version. The default is 13.0.
	NVRTC   []NVRTC // The copies, in the order that they are found. The default is NVRTC130.
	Links   Links
	Broken  string // The name of a kernel file that doesn't compile, or "cuBLAS".

	VirtualGPU bool  // The cards are a hypervisor's, and have no virtual memory.
	Crowded    int64 // If not 0, the last card has only so many bytes free for a process's virtual memory.
}

// NVRTC is a release of that library.
type NVRTC struct {
	Version int
	Archs   []int
}

// Some real releases, without the architectures that are too old for hotseat.
var (
	NVRTC121 = NVRTC{12010, []int{80, 86, 87, 89, 90}}
	NVRTC128 = NVRTC{12080, []int{80, 86, 87, 89, 90, 100, 101, 120}}
	NVRTC130 = NVRTC{13000, []int{80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121}}
)

// Links is what is wrong with the links between the cards, if anything.
type Links string

// NCCL's work never finishes on these.
const (
	Hang               Links = "hang"
	HangWithPeerAccess Links = "hang-with-peer-access" // Unless NCCL_P2P_DISABLE is 1.
)

// Machine is the stand-ins as one test has set them up.
type Machine struct {
	// Env is the variables that make a new process use them.
	Env []string

	t          testing.TB
	log, fault string
	taken      map[string]int // How much of the log has been searched for each kind of line.
}

// New sets up a machine, or skips the test if there is no C compiler. When the
// test ends, it fails if any process has broken a rule.
func New(t testing.TB, c Config) *Machine {
	t.Helper()
	dir := t.TempDir()
	m := &Machine{t: t, log: filepath.Join(dir, "log"), fault: filepath.Join(dir, "fault"), taken: map[string]int{}}
	write(t, m.log, nil)
	installDriver(t, dir)
	if c.NVRTC == nil {
		c.NVRTC = []NVRTC{NVRTC130}
	}
	folders := []string{dir}
	for _, release := range c.NVRTC {
		folders = append(folders, installNVRTC(t, dir, release))
	}
	for name, value := range map[string]any{
		"LD_LIBRARY_PATH":      dir,
		"HOTSEAT_LIBRARY_PATH": strings.Join(folders, ":"),
		"HOTSEAT_CACHE_DIR":    filepath.Join(dir, "cache"),
		"STANDIN_LOG":          m.log,
		"STANDIN_FAULT":        m.fault,
		"STANDIN_CARDS":        cmp.Or(c.Cards, 1),
		"STANDIN_ARCH":         cmp.Or(c.Arch, 80),
		"STANDIN_BYTES":        cmp.Or(c.Bytes, 8<<30),
		"STANDIN_UNIFIED":      c.Unified,
		"STANDIN_CUDA":         cmp.Or(c.CUDA, 13000),
		"STANDIN_LINKS":        c.Links,
		"STANDIN_BROKEN":       c.Broken,
		"STANDIN_VIRTUAL_GPU":  c.VirtualGPU,
		"STANDIN_CROWDED":      c.Crowded,
	} {
		m.Env = append(m.Env, fmt.Sprint(name, "=", value))
	}
	t.Cleanup(func() {
		for _, violation := range m.Violations() {
			t.Error(violation)
		}
	})
	return m
}

// Violations takes the rules that have been broken so far, with one example of each.
func (m *Machine) Violations() (examples []string) {
	numbers, seen := regexp.MustCompile(`\d+`), map[string]bool{}
	for _, line := range m.take("violation") {
		if kind := numbers.ReplaceAllString(line, ""); !seen[kind] {
			seen[kind], examples = true, append(examples, line)
		}
	}
	return examples
}

// Fault is something that goes wrong with a card.
type Fault string

// After each of these, the card finishes nothing more.
const (
	Hangs     Fault = "hangs"
	Dies      Fault = "dies"       // The driver's calls fail.
	LosesLink Fault = "loses-link" // Only ncclCommGetAsyncError tells.
)

// Inject makes a fault happen once, at the end of the next step that the card shares with others.
func (m *Machine) Inject(fault Fault, card int) {
	write(m.t, m.fault+".new", fmt.Append(nil, fault, " ", card))
	if err := os.Rename(m.fault+".new", m.fault); err != nil {
		m.t.Fatal(err)
	}
}

// Step is the bytes that one card moved in a step that used NCCL.
type Step struct {
	Card     int
	Input    int  // The largest copy, which is the step's input.
	Summed   int  // The 16-bit values that it all-reduced, which are the layers' sums.
	Sent     int  // All else that it sent to other cards. A ring sends 2(n-1)/n of an all-reduce.
	Replayed bool // Whether the step was a graph.
}

// Steps gives the steps that have been queued since the last call.
func (m *Machine) Steps() (steps []Step) {
	for _, line := range m.take("step") {
		var s Step
		if _, err := fmt.Sscan(line, &s.Card, &s.Input, &s.Summed, &s.Sent, &s.Replayed); err != nil {
			m.t.Fatal(err)
		}
		steps = append(steps, s)
	}
	return steps
}

// Mapped gives, for each card whose virtual memory has changed since the last call, the bytes behind it after each change.
func (m *Machine) Mapped() map[int][]int64 {
	mapped := map[int][]int64{}
	for _, line := range m.take("holds") {
		var card int
		var bytes int64
		if _, err := fmt.Sscan(line, &card, &bytes); err != nil {
			m.t.Fatal(err)
		}
		mapped[card] = append(mapped[card], bytes)
	}
	return mapped
}

// Loaded gives the kinds of image that have been loaded since the last call, such as "NVRTC 12010 sm_86".
func (m *Machine) Loaded() []string {
	return slices.Compact(slices.Sorted(slices.Values(m.take("loaded"))))
}

// Readied gives, by process id, the slow things that have been made since the last
// call and that no model's size affects: each "cuBLAS" handle, "module" and uploader's "stages".
func (m *Machine) Readied() map[int][]string {
	made := map[int][]string{}
	for _, line := range m.take("readied") {
		var pid int
		var what string
		if _, err := fmt.Sscan(line, &pid, &what); err != nil {
			m.t.Fatal(err)
		}
		made[pid] = append(made[pid], what)
	}
	return made
}

// Freed gives, by process id, the bytes of the allocations that have been freed since the last call.
func (m *Machine) Freed() map[int]int64 {
	freed := map[int]int64{}
	for _, line := range m.take("freed") {
		var pid int
		var bytes int64
		if _, err := fmt.Sscan(line, &pid, &bytes); err != nil {
			m.t.Fatal(err)
		}
		freed[pid] += bytes
	}
	return freed
}

// NVRTCOpens counts the times that a process has loaded a copy of NVRTC since the last call.
func (m *Machine) NVRTCOpens() int { return len(m.take("opened")) }

// Connections counts the communicators that have been made since the last call.
func (m *Machine) Connections() int { return len(m.take("connected")) }

// take gives the log's lines of one kind that it hasn't given before.
func (m *Machine) take(kind string) (lines []string) {
	log, err := os.ReadFile(m.log)
	if err != nil {
		m.t.Fatal(err)
	}
	for line := range strings.Lines(string(log[m.taken[kind]:])) {
		if !strings.HasSuffix(line, "\n") {
			break // It is still being written.
		}
		m.taken[kind] += len(line)
		if rest, found := strings.CutPrefix(line, kind+" "); found {
			lines = append(lines, strings.TrimSpace(rest))
		}
	}
	return lines
}
