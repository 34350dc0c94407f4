package engine

import (
	"cmp"
	"math"
	"os"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/nvidia"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

func TestMain(m *testing.M) {
	// The clock that limits a quantization config's patterns stops by itself, a few seconds after the last match.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/dlclark/regexp2/v2.runClock"))
}

var host = plan.Device{Name: "cpu", Kind: plan.CPU, Usable: 64 << 30}

var inventory = sync.OnceValue(func() nvidia.Inventory { return nvidia.Survey(environ.Current()) })

// chosenDevice is the first GPU if HOTSEAT_TEST_DEVICES names one, and otherwise the host.
func chosenDevice(t testing.TB) plan.Device {
	if !strings.HasPrefix(os.Getenv("HOTSEAT_TEST_DEVICES"), "cuda") {
		return host
	}
	if len(inventory().Cards) == 0 {
		t.Fatalf("HOTSEAT_TEST_DEVICES names a GPU, but there is none: %s", inventory().Problem)
	}
	card := inventory().Cards[0]
	return plan.Device{Name: "cuda:0", Kind: plan.CUDA, Card: card.UUID, Usable: card.Free}
}

// parallelOnCPU lets a test run beside others, unless it would share a GPU with them.
func parallelOnCPU(t *testing.T) {
	if chosenDevice(t).Kind == plan.CPU {
		t.Parallel()
	}
}

func open(t testing.TB, source hf.Source) *hf.Manifest {
	t.Helper()
	source.Env = environ.Current()
	manifest, err := hf.Open(t.Context(), source, nil)
	must(t, err)
	return manifest
}

// tiny is a random model that is quick even under the race detector.
func tiny(t testing.TB) *hf.Manifest {
	t.Helper()
	return open(t, hf.Source{Model: hftest.Write(t, hftest.Model{Heads: 4, KVHeads: 2, MaxPositions: 512})})
}

// configure plans a model with all its ranks on one device, in float32 unless the options say otherwise.
func configure(t testing.TB, manifest *hf.Manifest, on plan.Device, opts options.Options) Config {
	t.Helper()
	opts.DType = cmp.Or(opts.DType, "float32")
	devices := make([]plan.Device, max(opts.TensorParallelSize, 1))
	for i := range devices {
		devices[i] = on
		devices[i].Name, devices[i].Usable = on.Name+"/"+string(rune('a'+i)), on.Usable/int64(len(devices))
	}
	least, err := plan.MakeWithin(&manifest.Config, opts, devices, 0)
	must(t, err)
	p, err := plan.MakeWithin(&manifest.Config, opts, devices, least.Ranks[0].Booked+16<<20)
	must(t, err)
	return Config{Manifest: manifest, Plan: p, Options: opts, Env: environ.Current()}
}

func startEngine(t testing.TB, config Config) *Engine {
	t.Helper()
	e, err := Start(t.Context(), config)
	must(t, err)
	t.Cleanup(func() { must(t, e.Close()) })
	return e
}

// generate runs requests together, and gives each one's updates as one.
func generate(t testing.TB, e *Engine, requests ...Request) []Update {
	t.Helper()
	streams, err := e.Submit(requests...)
	must(t, err)
	replies := make([]Update, len(streams))
	for i, stream := range streams {
		replies[i], err = readAll(t, stream)
		must(t, err)
	}
	return replies
}

func readAll(t testing.TB, stream *Stream) (Update, error) {
	all, err := stream.Next(t.Context())
	for err == nil && all.Finish == Unfinished {
		var next Update
		next, err = stream.Next(t.Context())
		all.Tokens, all.Finish = append(all.Tokens, next.Tokens...), next.Finish
	}
	return all, err
}

func ids(results []device.Result) []int {
	tokens := make([]int, len(results))
	for i, r := range results {
		tokens[i] = r.Token
	}
	return tokens
}

// deviation gives the greatest and the mean distance of logprobs from what they should be.
func deviation(t testing.TB, got []device.Result, want []float64) (worst, mean float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d logprobs, want %d", len(got), len(want))
	}
	for i, r := range got {
		distance := math.Abs(float64(r.Logprob) - want[i])
		if math.IsNaN(distance) {
			t.Fatalf("logprob %d is NaN", i)
		}
		worst, mean = max(worst, distance), mean+distance/float64(len(got))
	}
	return worst, mean
}

func logprobs(results []device.Result) []float64 {
	values := make([]float64, len(results))
	for i, r := range results {
		values[i] = float64(r.Logprob)
	}
	return values
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
