package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/hotseat/hotseat"
	"github.com/hotseat/hotseat/internal/bench"
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/device/cpu"
	"github.com/hotseat/hotseat/internal/engine/device/cuda"
	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
)

// bencher is the bench command: its flags, what it learns of the model, and its results.
type bencher struct {
	options    options.Options
	loads      []string
	rates      []float64
	prompts    int
	runs       int
	json       bool
	structured bool

	model      string
	engineArgs map[string]any // The model's flags, as the library takes them.
	config     *arch.Config
	plan       plan.Plan
	command    bench.Command
	report     progress.Func
	figures    []figure
}

// figure is a row of the results.
type figure struct {
	Measure string  `json:"measure"`
	Value   float64 `json:"value"`
	Unit    string  `json:"unit"`
	Limit   float64 `json:"limit,omitzero"`

	limit func(bench.Limit) float64
}

func newBenchCommand() *cobra.Command {
	var b bencher
	cmd := &cobra.Command{
		Use:   "bench MODEL",
		Short: "Time start, close, decode, throughput and latency, beside the hardware's limit",
		Long: `Time start, close, decode, throughput and latency, beside the hardware's limit.

A load of one request is timed from its first token to its last, and larger
loads as a whole. The first of those is also sent through streaming HTTP. The limits
come from the device's bandwidth and its rate of multiplying, measured last.

Latency is timed through streaming HTTP, with requests of a chat's lengths that
arrive at random. On a GPU, that is done by default unless --loads is given.`,
		Example: `  hotseat bench Qwen/Qwen3-8B --load-format dummy
  hotseat bench ./model --loads 1x512/64,64x512/64 --json
  hotseat bench ./model --request-rate 5,20`,
		Args:              takes(1, 1, "one model, a folder or a Hugging Face id"),
		ValidArgsFunction: onlyFirst(completeModel),
		RunE: func(cmd *cobra.Command, args []string) error {
			b.model, b.report = args[0], newDisplay(cmd.ErrOrStderr())
			b.passOn(givenSettings(cmd))
			if err := b.run(cmd.Context()); err != nil {
				return err
			}
			return b.print(cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&b.loads, "loads", nil, "`LIST` of REQUESTSxIN/OUT (default 1x128/256,1x8000/128,2048x128/128,256x2048/128, or less on the CPU)")
	flags.Float64SliceVar(&b.rates, "request-rate", nil, "time latency at a `LIST` of rates, in arrivals a second (default 10,40 on a GPU)")
	flags.Lookup("request-rate").DefValue = "" // The help would show an empty list.
	flags.IntVar(&b.prompts, "num-prompts", 0, "send `N` requests at each rate (default 15 seconds' worth)")
	flags.IntVar(&b.runs, "runs", 3, "take the median of `N` runs for the start and for single requests")
	flags.BoolVar(&b.structured, "structured", false, "time only the loads, each without and with a JSON Schema (default loads 1x128/128,256x32/128, or less on the CPU)")
	flags.BoolVar(&b.json, "json", false, "print JSON")
	b.options.Flags(flags)
	cmd.MarkFlagsMutuallyExclusive("structured", "request-rate")
	return cmd
}

// passOn gives the model and its flags to both things that are timed: the command and the library.
func (b *bencher) passOn(settings []setting) {
	b.engineArgs = map[string]any{}
	for _, s := range settings {
		if slices.Contains([]string{"loads", "request-rate", "num-prompts", "runs", "json", "structured"}, s.flag.Name) {
			continue
		}
		key, value := s.option()
		b.engineArgs[key] = value
		for _, value := range s.values {
			b.command.Args = append(b.command.Args, "--"+s.flag.Name+"="+value)
		}
	}
	b.command.Args = append(b.command.Args, b.model)
}

func (b *bencher) run(ctx context.Context) error {
	loads, err := b.prepare(ctx)
	if err != nil {
		return err
	}
	if b.structured {
		return b.compareStructured(ctx, loads)
	}
	if err := b.library(ctx, loads); err != nil {
		return err
	}
	if err := b.start(ctx); err != nil {
		return err
	}
	if err := b.server(ctx, loads); err != nil {
		return err
	}
	return b.limits()
}

// check refuses counts and rates that are out of range.
func (b *bencher) check() error {
	if b.runs < 1 {
		return fmt.Errorf("--runs is %d: give at least 1", b.runs)
	}
	if b.prompts < 0 || b.prompts > 100_000 {
		return fmt.Errorf("--num-prompts is %d: give 1 to 100000", b.prompts)
	}
	for _, rate := range b.rates {
		if math.IsNaN(rate) || rate < 0.01 || rate > 1000 {
			return fmt.Errorf("--request-rate has %g: give 0.01 to 1000 arrivals a second", rate)
		}
	}
	return nil
}

// prepare plans the model, to learn its devices, and reads the loads.
func (b *bencher) prepare(ctx context.Context) (loads []bench.Load, err error) {
	if err := b.check(); err != nil {
		return nil, err
	}
	if b.command.Executable, err = os.Executable(); err != nil {
		return nil, err
	}
	if b.config, b.plan, err = planModel(ctx, b.model, b.options, b.report); err != nil {
		return nil, err
	}
	chosen := b.loads != nil
	if !chosen {
		b.loads = []string{"1x128/64", "16x128/64"}
		if b.plan.Ranks[0].Device.Kind == plan.CUDA {
			b.loads = []string{"1x128/256", "1x8000/128", "2048x128/128", "256x2048/128"}
			if b.rates == nil {
				b.rates = []float64{10, 40}
			}
			if b.structured {
				b.loads = []string{"1x128/128", "256x32/128"}
			}
		}
	}
	for _, text := range b.loads {
		switch l, err := bench.ParseLoad(text); {
		case err != nil:
			return nil, err
		case l.In+l.Out <= b.plan.MaxModelLen:
			loads = append(loads, l)
		case chosen:
			return nil, fmt.Errorf("the load %s needs a context of %d tokens, and the model's is %d", text, l.In+l.Out, b.plan.MaxModelLen)
		}
	}
	return loads, nil
}

func (b *bencher) measure(f figure, runs int, once func() (float64, error)) (err error) {
	b.report(progress.Event{Stage: progress.Note, Text: "timing " + f.Measure})
	f.Value, err = bench.Median(runs, once)
	b.figures = append(b.figures, f)
	return err
}

func (b *bencher) open(ctx context.Context) (*hotseat.LLM, error) {
	return hotseat.Open(ctx, b.model, hotseat.Options{EngineArgs: b.engineArgs, Progress: func(p hotseat.Progress) {
		b.report(progress.Event{Stage: progress.Stage(p.Stage), Text: p.Text, Done: p.Done, Total: p.Total})
	}})
}

// compareStructured runs the loads through the Go library, without and with a schema.
func (b *bencher) compareStructured(ctx context.Context, loads []bench.Load) error {
	llm, err := b.open(ctx)
	if err != nil {
		return err
	}
	defer llm.Close()
	for _, l := range loads {
		b.report(progress.Event{Stage: progress.Note, Text: "timing " + l.String()})
		free, constrained, err := bench.Structured(ctx, llm, b.config.Vocab, l, b.runs)
		if err != nil {
			return err
		}
		b.figures = append(b.figures,
			figure{Measure: "free text, " + l.String(), Value: free, Unit: "tokens/s"},
			figure{Measure: "JSON Schema, " + l.String(), Value: constrained, Unit: "tokens/s"},
			figure{Measure: "rate kept, " + l.String(), Value: 100 * constrained / free, Unit: "%"})
	}
	return nil
}

// library runs the loads through the Go library, and then times Close.
func (b *bencher) library(ctx context.Context, loads []bench.Load) error {
	llm, err := b.open(ctx)
	if err != nil {
		return err
	}
	defer llm.Close()
	for i, l := range loads {
		decode := func(name string, params hotseat.SamplingParams) error {
			f := figure{Measure: fmt.Sprintf("%s, %d in, %d out", name, l.In, l.Out), Unit: "tokens/s", limit: func(m bench.Limit) float64 { return m.Decode(l) }}
			return b.measure(f, b.runs, func() (float64, error) { return bench.Decode(ctx, llm, b.config.Vocab, l, params) })
		}
		if l.Requests > 1 {
			f := figure{Measure: "offline, " + l.String(), Unit: "tokens/s", limit: func(m bench.Limit) float64 { return m.Offline(l) }}
			err = b.measure(f, 1, func() (float64, error) { return bench.Offline(ctx, llm, b.config.Vocab, l, bench.Greedy()) })
		} else if err = decode("decode", bench.Greedy()); err == nil && i == 0 {
			err = decode("decode with top-p", bench.Sampled())
		}
		if err != nil {
			return err
		}
	}
	return b.measure(figure{Measure: "close", Unit: "s"}, 1, func() (float64, error) {
		start := time.Now()
		err := llm.Close()
		return time.Since(start).Seconds(), err
	})
}

// start times fresh processes. The library's run has already cached the files and kernels.
func (b *bencher) start(ctx context.Context) error {
	command := b.command
	first := func() (float64, error) { return command.FirstToken(ctx) }
	if err := b.measure(figure{Measure: "start to first token", Unit: "s"}, b.runs, first); err != nil || b.plan.Ranks[0].Device.Kind != plan.CUDA {
		return err
	}
	empty, err := os.MkdirTemp("", "hotseat-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(empty)
	command.Env = []string{"HOTSEAT_CACHE_DIR=" + empty, "CUDA_CACHE_DISABLE=1"} // NVRTC has a cache of its own.
	return b.measure(figure{Measure: "start with no kernels cached", Unit: "s"}, 1, first)
}

// server sends the first load of several requests to the serve command, and then the traffic of each rate.
func (b *bencher) server(ctx context.Context, loads []bench.Load) error {
	i := slices.IndexFunc(loads, func(l bench.Load) bool { return l.Requests > 1 })
	if i < 0 && len(b.rates) == 0 {
		return nil
	}
	return b.command.Serve(ctx, func(ctx context.Context, server *bench.Server) error {
		if i >= 0 {
			stream := func() (float64, error) { return server.Throughput(ctx, b.config.Vocab, loads[i]) }
			if err := b.measure(figure{Measure: "streaming HTTP, " + loads[i].String(), Unit: "tokens/s"}, 1, stream); err != nil {
				return err
			}
		}
		for _, rate := range b.rates {
			if err := b.latency(ctx, server, rate); err != nil {
				return err
			}
		}
		return nil
	})
}

// latency times one rate. The first eighth of its traffic is sent once beforehand, with other tokens, to make the graphs.
func (b *bencher) latency(ctx context.Context, server *bench.Server, rate float64) error {
	name := fmt.Sprintf("%g arrivals a second", rate)
	b.report(progress.Event{Stage: progress.Note, Text: "timing " + name})
	traffic := bench.Traffic(rate, cmp.Or(b.prompts, int(math.Ceil(15*rate))), b.plan.MaxModelLen)
	if _, err := server.Latency(ctx, b.config.Vocab, traffic[:len(traffic)/8]); err != nil {
		return err
	}
	l, err := server.Latency(ctx, b.config.Vocab, traffic)
	b.figures = append(b.figures,
		figure{Measure: name + ", first token, median", Value: l.FirstMedian, Unit: "ms"},
		figure{Measure: name + ", first token, p99", Value: l.FirstP99, Unit: "ms"},
		figure{Measure: name + ", per token, median", Value: l.PerTokenMedian, Unit: "ms"},
		figure{Measure: name + ", gap between tokens, p99", Value: l.GapP99, Unit: "ms"})
	return err
}

// limits measures the host, or else the first card, and takes any others to be as fast.
func (b *bencher) limits() error {
	var cards []string
	for _, rank := range b.plan.Ranks {
		cards = append(cards, rank.Device.Card)
	}
	measure := cpu.Measure
	if cards = slices.Compact(cards); cards[0] != "" {
		measure = func(env environ.Env) (device.Speeds, error) { return cuda.Measure(env, cards[0]) }
	}
	speeds, err := measure(environ.Current())
	if err != nil {
		return err
	}
	n := float64(len(cards))
	for i, f := range b.figures {
		if f.limit != nil && b.plan.DType.Size() == 2 {
			b.figures[i].Limit = f.limit(bench.Limit{Model: b.config, FP8Cache: b.plan.FP8Cache, BytesPerSecond: n * speeds.BytesPerSecond, FLOPS: n * speeds.FLOPS})
		}
	}
	b.figures = append(b.figures,
		figure{Measure: speeds.Name + ", reading", Value: speeds.BytesPerSecond / 1e9, Unit: "GB/s"},
		figure{Measure: speeds.Name + ", multiplying", Value: speeds.FLOPS / 1e12, Unit: "TFLOP/s"})
	return nil
}

func (b *bencher) print(out io.Writer) error {
	if b.json {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(b.figures)
	}
	table := newTable(out, "MEASURE", "RESULT", "LIMIT")
	for _, f := range b.figures {
		digits, limit := 1, ""
		if f.Value < 10 {
			digits = 2
		}
		if f.Limit > 0 {
			limit = fmt.Sprintf("%.0f (%.0f%% reached)", f.Limit, 100*f.Value/f.Limit)
		}
		table.row(f.Measure, fmt.Sprintf("%.*f %s", digits, f.Value, f.Unit), limit)
	}
	return table.Flush()
}
