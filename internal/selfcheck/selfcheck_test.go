package selfcheck

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/pool"
	"github.com/hotseat/hotseat/internal/pool/local"
	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/replica"
)

func TestMain(m *testing.M) {
	replica.Main()
	m.Run()
}

// machine is the real machine, with a test's own way to start replicas.
type machine struct {
	pool.Pool
	start func(context.Context, pool.Spec, progress.Func) (pool.Replica, error)
}

func (m machine) Start(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
	return m.start(ctx, spec, report)
}

// run checks some devices with deadlines that only a hang would pass.
func run(t *testing.T, devices string, start func(context.Context, pool.Spec, progress.Func) (pool.Replica, error)) Report {
	t.Helper()
	env := environ.Current().With("HOTSEAT_RUNTIME_DIR=" + t.TempDir())
	report, err := Run(t.Context(), Config{Pool: machine{local.New(), start}, Devices: devices, Env: env, Limit: 10 * time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func rankOn(p plan.Plan, device string) int {
	return slices.IndexFunc(p.Ranks, func(r plan.Rank) bool { return r.Device.Name == device })
}

// dropping starts replicas in whose layers' sums one rank's term is missing. They load random weights
// from a file, which is the same each time but for zeros in the columns that make that term.
func dropping(t *testing.T, dropped func(plan.Plan) int) func(context.Context, pool.Spec, progress.Func) (pool.Replica, error) {
	return func(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
		manifest, rank, random := *spec.Manifest, dropped(spec.Plan), rand.New(rand.NewPCG(3, 4))
		bound := math.Sqrt(3 / float64(manifest.Config.Hidden))
		var data []byte
		for _, tensor := range manifest.Config.Tensors() {
			rows, cols := tensor.Rows.Len(), tensor.Cols.Len()
			var zeros layout.Span
			if rank >= 0 && spec.Plan.Shard(rank).Values(tensor.Cols).Len < cols {
				zeros = spec.Plan.Shard(rank).Values(tensor.Cols)
			}
			values := make([]byte, rows*cols*valueBytes)
			for i := range rows * cols {
				value := float32(bound * (2*random.Float64() - 1))
				if tensor.Vector {
					value = 1
				} else if col := i%cols - zeros.Start; col >= 0 && col < zeros.Len {
					value = 0
				}
				dtype.BFloat16.Put(values, i, value)
			}
			manifest.Weights = append(manifest.Weights, hf.Weight{
				Param: tensor.Param, Offset: int64(len(data)), DType: dtype.BFloat16, Rows: rows, Cols: cols, RowStride: int64(cols), ColStride: 1,
			})
			data = append(data, values...)
		}
		manifest.Files = []hf.File{{Path: filepath.Join(t.TempDir(), "weights"), Size: int64(len(data))}}
		if err := os.WriteFile(manifest.Files[0].Path, data, 0o600); err != nil {
			return nil, err
		}
		spec.Manifest = &manifest
		return local.New().Start(ctx, spec, report)
	}
}

func TestADroppedTermIsFarOutsideTheToleranceAndItsLinkIsNamed(t *testing.T) {
	t.Parallel()
	report := run(t, "cpu/3", dropping(t, func(p plan.Plan) int {
		if rankOn(p, "cpu.0") < 0 {
			return -1
		}
		return rankOn(p, "cpu.2")
	}))
	a := report.Agreements[0]
	if t.Log(a); a.Mean < 4*meanTolerance || a.Worst < 2*worstTolerance || a.Shortfall < 2*worstTolerance {
		t.Errorf("a wrong sum is too near the tolerances: %s", a)
	}
	if want := "each device works alone; at fault: the link between cpu.0 and cpu.2 ("; !strings.Contains(report.Verdict, want) {
		t.Errorf("the verdict lacks %q: %s", want, report.Verdict)
	}
}

// dying is a replica that is killed by its first request.
type dying struct{ pool.Replica }

func (d dying) RoundTrip(request *http.Request) (*http.Response, error) {
	if process, err := os.FindProcess(d.Info().PID); err == nil {
		_ = process.Kill()
	}
	<-d.Done()
	return nil, d.Err()
}

func TestADeviceThatKillsItsReplicasIsNamed(t *testing.T) {
	t.Parallel()
	report := run(t, "cpu/3", func(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
		if len(spec.Plan.Ranks) > 1 {
			report.Report(progress.Event{Stage: progress.Note, Text: "they sum by post"})
			report.Report(progress.Event{Stage: progress.Warning, Text: "that is slow"})
		}
		r, err := local.New().Start(ctx, spec, report)
		if err == nil && rankOn(spec.Plan, "cpu.1") >= 0 {
			r = dying{r}
		}
		return r, err
	})
	if !strings.HasSuffix(report.Verdict, "\nat fault: cpu.1") || len(report.Failures) != 2 || !strings.HasPrefix(report.Failures[1], "cpu.1 alone: ") {
		t.Errorf("the verdict is %q, after %q", report.Verdict, report.Failures)
	}
	if !slices.Equal(report.Notes, []string{"they sum by post"}) || !slices.Equal(report.Warnings, []string{"3 ranks on cpu.0, cpu.1, cpu.2: that is slow"}) {
		t.Errorf("the notes are %q, and the warnings %q", report.Notes, report.Warnings)
	}
}

func TestOneDeathFailsTheCheckThoughARetryWouldWork(t *testing.T) {
	t.Parallel()
	var started atomic.Int32
	report := run(t, "cpu/2", func(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
		r, err := local.New().Start(ctx, spec, report)
		if err == nil && started.Add(1) == 1 {
			r = dying{r}
		}
		return r, err
	})
	if len(report.Failures) != 1 || !strings.Contains(report.Failures[0], "killed") || !strings.Contains(report.Verdict, "each device works alone") {
		t.Errorf("the verdict is %q, after %q", report.Verdict, report.Failures)
	}
}

func TestADeviceThatDiesOnceAloneIsNamed(t *testing.T) {
	t.Parallel()
	var startedAlone atomic.Int32
	report := run(t, "cpu/2", func(ctx context.Context, spec pool.Spec, report progress.Func) (pool.Replica, error) {
		r, err := local.New().Start(ctx, spec, report)
		if err == nil && rankOn(spec.Plan, "cpu.1") >= 0 && (len(spec.Plan.Ranks) > 1 || startedAlone.Add(1) == 1) {
			r = dying{r}
		}
		return r, err
	})
	if !strings.HasSuffix(report.Verdict, "\nat fault: cpu.1") {
		t.Errorf("the verdict is %q, after %q", report.Verdict, report.Failures)
	}
}

func neverStart(ctx context.Context, _ pool.Spec, _ progress.Func) (pool.Replica, error) {
	<-ctx.Done()
	return nil, errors.New("interrupted")
}

func TestAStartThatNeverEndsIsCutShort(t *testing.T) {
	t.Parallel()
	env := environ.Current().With("HOTSEAT_RUNTIME_DIR=" + t.TempDir())
	report, err := Run(t.Context(), Config{Pool: machine{local.New(), neverStart}, Devices: "cpu/2", Env: env, Limit: 50 * time.Millisecond})
	if want := "2 ranks on cpu.0, cpu.1: it hadn't finished when the check's 50ms ran out"; err != nil || !strings.HasPrefix(report.Verdict, want) {
		t.Errorf("the verdict is %q and the error %v, want %q", report.Verdict, err, want)
	}
}

func TestAgreementCountsEachKindOfDifference(t *testing.T) {
	logprobs := func(values ...float64) []openai.Scores {
		scores := []openai.Scores{nil}
		for _, v := range values {
			scores = append(scores, openai.Scores{{Logprob: v}})
		}
		return scores
	}
	var a Agreement
	a.add(answer{prompt: 2, scores: logprobs(-1, -2)}, logprobs(-1.25, -1.25))
	// The prompt's second token is far from the best, but nothing chose it.
	a.add(answer{prompt: 2}, []openai.Scores{nil, {{Logprob: -9}, {Logprob: -1}}, {{Logprob: -1}}, {{Logprob: -1.5}, {Logprob: -1}}})
	if want := (Agreement{Logprobs: 2, Mean: 0.5, Worst: 0.75, Greedy: 2, Shortfall: 0.5}); a != want {
		t.Errorf("got %+v, want %+v", a, want)
	}
	for _, wrong := range []Agreement{{Mean: 0.06}, {Worst: 0.4}, {Shortfall: 0.4}, {Mean: math.NaN()}} {
		if wrong.holds() {
			t.Errorf("%+v holds", wrong)
		}
	}
}

func TestTimingIsTheDifferenceSpreadOverTheSums(t *testing.T) {
	got := timings(shapeFor(plan.CUDA, 2), plan.CUDA, stepTimes{time.Millisecond, 5 * time.Millisecond}, stepTimes{2 * time.Millisecond, 2 * time.Millisecond})
	for i, want := range []string{"8.00 KiB at decode: too quick to measure", "16.0 MiB at prefill: 200.0 µs, 83.89 GB/s"} {
		if !strings.HasPrefix(got[i].String(), want) {
			t.Errorf("got %q, want %q", got[i], want)
		}
	}
}
