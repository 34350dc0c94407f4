package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"pgregory.net/rapid"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/options"
)

// llama gives each layer the next of some windows, in turn.
func llama(layers, hidden, ffn, heads, kv, vocab, positions int, t dtype.Type, windows ...int) *arch.Config {
	s := arch.Stack{
		Depth: layers, Norm: arch.Norm{Kind: arch.RMSNorm}, Windows: slices.Repeat(windows, layers), Dense: arch.Dense{Width: ffn, Gated: true},
		Attention: arch.Attention{Heads: heads, KVHeads: kv, HeadDim: hidden / heads, Rotary: &arch.Rotary{InvFreq: make([]float32, hidden/heads/2)}},
	}
	return &arch.Config{Name: "LlamaForCausalLM", DType: t, Hidden: hidden, Vocab: vocab, EmbedDim: hidden, MaxPositions: positions, Layers: s.Layers(), FinalNorm: s.Norm}
}

// qwen27B is Qwen3.5-27B, with DeltaNet in all but every so many layers.
func qwen27B(format arch.Format, attentionEvery int) *arch.Config {
	c, linear := llama(64, 5120, 17408, 24, 4, 248320, 262144, dtype.BFloat16, 0), arch.Linear{Format: format}
	for i := range c.Layers {
		a, ffn := c.Layers[i].Mixer.Attention, c.Layers[i].FFN.Dense
		a.HeadDim, a.Gated, a.In, a.Out, ffn.In, ffn.Out = 256, true, linear, linear, linear, linear
		if (i+1)%attentionEvery != 0 {
			delta := &arch.Delta{KeyHeads: 16, ValueHeads: 48, KeyDim: 128, ValueDim: 128, Taps: 4, In: linear, Out: linear}
			c.Layers[i].Mixer.Attention, c.Layers[i].Mixer.Delta = nil, delta
		}
	}
	return c
}

// gemma31B has Gemma 4 31B's attention: five layers of sliding windows, and then a full one with wider heads.
func gemma31B() *arch.Config {
	c := llama(60, 5376, 21504, 32, 16, 262144, 262144, dtype.BFloat16, 1024, 1024, 1024, 1024, 1024, 0)
	for _, layer := range c.Layers {
		a := layer.Mixer.Attention
		if a.HeadDim = 256; a.Window == 0 {
			a.HeadDim, a.KVHeads, a.KV = 512, 4, arch.KeyIsValue
		}
	}
	c.TiedHead = true
	return c
}

// fewExperts has fewer experts than heads, and each is too narrow to cut into groups of its format.
func fewExperts() *arch.Config {
	c, linear := llama(2, 1024, 128, 16, 16, 49152, 8192, dtype.BFloat16, 0), arch.Linear{Format: blockFP8}
	for i := range c.Layers {
		c.Layers[i].FFN = arch.Block{Experts: &arch.Experts{Routing: arch.Routing{Count: 4, Chosen: 2}, Width: 128, In: linear, Out: linear}}
	}
	return c
}

var blockFP8 = arch.Format{Values: arch.E4M3, Group: 128, Scales: arch.Float32, FP8Inputs: true}

var models = map[string]*arch.Config{
	"small":   llama(30, 576, 1536, 9, 3, 49152, 8192, dtype.Float32, 0),
	"8B":      llama(32, 4096, 14336, 32, 8, 128256, 131072, dtype.BFloat16, 0),
	"70B":     llama(80, 8192, 28672, 64, 8, 128256, 131072, dtype.BFloat16, 0),
	"mistral": llama(32, 4096, 14336, 32, 8, 32000, 32768, dtype.BFloat16, 4096),
	"mixed":   llama(24, 4096, 14336, 64, 8, 201088, 131072, dtype.BFloat16, 128, 0),

	"27B":         qwen27B(arch.Format{}, 4),
	"27B-fp8":     qwen27B(blockFP8, 4),
	"all-delta":   qwen27B(arch.Format{}, 100),
	"gemma":       gemma31B(),
	"few-experts": fewExperts(),

	// A GPU can't run these.
	"odd-heads": llama(2, 576, 1536, 8, 8, 49152, 8192, dtype.BFloat16, 0),
	"wide":      llama(2, 18432, 1536, 144, 8, 49152, 8192, dtype.BFloat16, 0),
	"wordy":     llama(2, 512, 1536, 8, 8, 600000, 8192, dtype.BFloat16, 0),
}

// TestScripts runs testdata/make, whose head describes its commands.
func TestScripts(t *testing.T) {
	var devices []Device
	datadriven.RunTest(t, "testdata/make", func(t *testing.T, d *datadriven.TestData) string {
		if d.Cmd == "devices" {
			devices = parseDevices(d.Input)
			return ""
		}
		var opts options.Options
		within := 1024 * bytesize.TiB
		for _, arg := range d.CmdArgs[1:] {
			if arg.Key == "within" {
				within, _ = bytesize.Parse(arg.Vals[0])
			} else if _, err := opts.Set(arg.Key, arg.Vals[0]); err != nil {
				t.Fatal(err)
			}
		}
		p, err := MakeWithin(models[d.CmdArgs[0].Key], opts, devices, within)
		if err != nil {
			return fmt.Sprintf("%s\n%s", fault.Of(err).Kind, strings.ReplaceAll(err.Error(), ". ", ".\n"))
		}
		if d.Cmd == "start" {
			hold(devices, p, fmt.Sprint("app", len(p.Ranks[0].Device.Holders)))
		}
		out := fmt.Sprintf("%s context=%d cache=%s seqs=%d tokens=%d cramped=%t\n", p.DType, p.MaxModelLen, strings.TrimSuffix(p.Cache(), " tokens"), p.MaxSeqs, p.MaxTokens, p.Cramped)
		for _, r := range p.Ranks {
			out += fmt.Sprintf("%s: uses %s, books %s\n", r.Device.Name, bytesize.Format(r.Used()), bytesize.Format(r.Booked))
		}
		return out + strings.Join(p.Notes, "\n")
	})
}

func parseDevices(input string) (devices []Device) {
	for line := range strings.Lines(input) {
		fields := strings.Fields(line)
		d := Device{Name: fields[0], Kind: CPU}
		if node, _, remote := strings.Cut(d.Name, "/"); remote {
			d.Node = node
		}
		if strings.Contains(d.Name, "cuda") {
			d.Kind = CUDA
			d.Card, _, _ = strings.Cut(d.Name, ".")
		}
		d.Usable, _ = bytesize.Parse(fields[1])
		if len(fields) > 2 {
			bytes, _ := bytesize.Parse(fields[2])
			d.Holders = []Holder{{App: "a stranger", Bytes: bytes, Foreign: true}}
		}
		devices = append(devices, d)
	}
	return devices
}

func hold(devices []Device, p Plan, app string) {
	for i, d := range devices {
		if bytes := p.Booked(d.Name); bytes > 0 {
			devices[i].Holders = append(slices.Clone(d.Holders), Holder{ID: app, App: app, Bytes: bytes})
		}
	}
}

// Where nothing is padded, the weights are the checkpoint's parameters, as the Hub counts them.
func TestWeightsAreTheParameters(t *testing.T) {
	const parameters = 8_030_261_248 // Of Llama 3.1 8B.
	if p, err := Make(models["8B"], options.Options{}, parseDevices("cuda:0 80GiB")); err != nil || p.Ranks[0].Weights != 2*parameters {
		t.Errorf("got %+v, %v; want weights of %d", p.Ranks, err, 2*parameters)
	}
}

// Qwen3.5-27B caches 64 KiB a token. Its state is 48 layers, each of 48 float32
// matrices of 128 by 128, and of three 16-bit inputs of 10,240 channels.
func TestStatesCountAsKV(t *testing.T) {
	const token, state = 64 << 10, 48 * (48*128*128*4 + 4*10240*2)
	p, err := Make(models["27B"], options.Options{MaxNumSeqs: 4, MaxModelLen: 1024, DisablePrefixCaching: true}, parseDevices("cuda:0 80GiB"))
	if want := int64(4 * (1024*token + state)); err != nil || p.Ranks[0].KV != want {
		t.Errorf("got %+v, %v; want a KV cache of %d bytes", p.Ranks, err, want)
	}
}

// A window only ever saves memory, so it mustn't cost a model any of its default context.
func TestWindowsNeverShortenTheDefaultContext(t *testing.T) {
	const layers, positions = 32, 1 << 20
	context := func(opts options.Options, devices string, within int64, windows ...int) int {
		p, err := MakeWithin(llama(layers, 4096, 14336, 32, 8, 32000, positions, dtype.BFloat16, windows...), opts, parseDevices(devices), within)
		if err != nil {
			t.Fatal(err)
		}
		return p.MaxModelLen
	}
	for _, devices := range []string{"cuda:0 24GiB", "cuda:0 80GiB", "cpu 32GiB"} {
		for _, opts := range []options.Options{{}, {MaxNumSeqs: 256}, {KVCacheMemoryBytes: 4 * bytesize.GiB}} {
			for _, within := range []int64{0, bytesize.TiB} {
				// A second group has block tables of its own, which take the room of a few blocks.
				least := context(opts, devices, within, 0) * 99 / 100
				for _, windows := range [][]int{{0, 0, 0, 4096}, {0, 32768}, {128, 128, 128, 0}} {
					if got := context(opts, devices, within, windows...); got < least {
						t.Errorf("%s, %d seqs, a cache of %d, within %d: windows of %v give a context of %d, want %d or more",
							devices, opts.MaxNumSeqs, opts.KVCacheMemoryBytes, within, windows, got, least)
					}
				}
			}
		}
	}
}

// Quantizers often save Gemma 2 and 3 as float16.
func TestFloat16IsNeverChosenForAFamilyThatOverflowsIt(t *testing.T) {
	for _, test := range []struct {
		family, asked string
		want          dtype.Type
		note          string
	}{
		{"gemma2", "auto", dtype.BFloat16, "run as bfloat16"},
		{"gemma3_text", "", dtype.BFloat16, "run as bfloat16"},
		{"gemma3_text", "float16", dtype.Float16, "use bfloat16"},
		{"gemma3_text", "bfloat16", dtype.BFloat16, ""},
		{"llama", "auto", dtype.Float16, ""},
	} {
		var values map[string]json.RawMessage
		_ = json.Unmarshal(fmt.Appendf(nil, `{"model_type": %q, "dtype": "float16", "num_hidden_layers": 2, "hidden_size": 64,
			"intermediate_size": 64, "num_attention_heads": 4, "vocab_size": 64}`, test.family), &values)
		model, err := arch.Parse(values)
		if err != nil {
			t.Fatal(err)
		}
		p, err := Make(&model, options.Options{DType: test.asked}, parseDevices("cuda:0 80GiB"))
		if notes := strings.Join(p.Notes, "\n"); err != nil || p.DType != test.want || !strings.Contains(notes, test.note) || test.note == "" && notes != "" {
			t.Errorf("%+v: got %s with the notes %q, %v", test, p.DType, notes, err)
		}
	}
}

// Eviction goes by this. While one context takes all the blocks, only the states show what a neighbour costs.
func TestFewerStatesAreASmallerCache(t *testing.T) {
	opts := options.Options{MaxModelLen: 262144}
	roomy, err1 := Make(models["27B-fp8"], opts, parseDevices("cuda:0 80GiB 24GiB"))
	tight, err2 := Make(models["27B-fp8"], opts, parseDevices("cuda:0 80GiB 30GiB"))
	if err := errors.Join(err1, err2); err != nil || !slices.Equal(tight.Caches, roomy.Caches) || !tight.CachesLess(roomy) || roomy.CachesLess(tight) {
		t.Errorf("got caches of %s and of %s, %v", tight.Cache(), roomy.Cache(), err)
	}
}

func TestStepsThatDecodeAreShortUnlessTheirSizeIsStated(t *testing.T) {
	for _, test := range []struct {
		devices              string
		stated, mixed, short int
	}{{"cpu 64GiB", 0, 64, 0}, {"cpu 64GiB", 512, 0, 0}, {"cuda:0 80GiB", 0, 0, 640}, {"cuda:0 80GiB", 2048, 0, 0}} {
		if p, err := Make(models["small"], options.Options{MaxNumBatchedTokens: test.stated}, parseDevices(test.devices)); err != nil || p.MixedPrefill != test.mixed || p.ShortPrefill != test.short {
			t.Errorf("%+v: got %d and %d, %v", test, p.MixedPrefill, p.ShortPrefill, err)
		}
	}
}

// Whatever is asked of whichever devices, a plan fits them, pinning its
// context changes nothing, and a refusal is of the right kind and gives good advice.
func TestPlansFitAndRefusalsAreTrue(t *testing.T) {
	advice := regexp.MustCompile(`(?:fit:|, or(?: use)?) (\w+) ([\d.]+|bfloat16|fp8)(?:,|\. |$)`)
	rapid.Check(t, func(t *rapid.T) {
		layout := rapid.SampledFrom([]string{"cpu 64GiB", "cpu.0 1GiB\ncpu.1 1GiB\ncpu.2 1GiB", "cuda:0 80GiB\ncuda:1 24GiB 2GiB\ncuda:2 80GiB\ncuda:3 45GiB"})
		devices := parseDevices(layout.Draw(t, "devices"))
		for i := range 3 {
			model := models[rapid.SampledFrom([]string{"small", "8B", "70B", "mistral", "mixed", "27B", "gemma"}).Draw(t, "model")]
			opts := options.Options{
				TensorParallelSize:   rapid.IntRange(options.Auto, 5).Draw(t, "ranks"),
				GPUMemoryUtilization: rapid.SampledFrom([]float64{0, 0, 0.2, 0.5, 1}).Draw(t, "share"),
				MaxModelLen:          min(rapid.SampledFrom([]int{0, 100, 8192, 131072}).Draw(t, "context"), model.MaxPositions),
				KVCacheMemoryBytes:   rapid.SampledFrom([]int64{0, 0, 0, bytesize.GiB}).Draw(t, "cache"),
				MaxNumSeqs:           rapid.SampledFrom([]int{0, 0, 0, 500}).Draw(t, "seqs"),
			}
			p, err := Make(model, opts, devices)
			if err != nil {
				_, busy := errors.AsType[*BusyError](err)
				if _, alone := Make(model, opts, Emptied(devices)); busy != (alone == nil) {
					t.Fatalf("now: %v\non empty devices: %v", err, alone)
				}
				for _, match := range advice.FindAllStringSubmatch(strings.ReplaceAll(err.Error(), ", or", ",, or"), -1) {
					advised, model := opts, model
					if _, _ = advised.Set(match[1], match[2]); advised.Quantization != "" {
						model, _ = hf.QuantizedOnLoad(*model)
					}
					if _, still := Make(model, advised, Emptied(devices)); still != nil {
						t.Fatalf("%v\nbut with %s: %v", err, match[0], still)
					}
				}
				continue
			}
			checkFits(t, p)
			opts.MaxModelLen, opts.TensorParallelSize = p.MaxModelLen, len(p.Ranks)
			if pinned, err := Make(model, opts, devices); err != nil || !slices.Equal(pinned.Caches, p.Caches) || pinned.States != p.States || pinned.Batch() != p.Batch() {
				t.Fatalf("%+v\nbut pinned: %+v, %v", p, pinned, err)
			}
			hold(devices, p, fmt.Sprint(i))
		}
	})
}

func checkFits(t *rapid.T, p Plan) {
	used := map[string]int64{}
	for _, r := range p.Ranks {
		d := r.Device
		if used[d.Name] > 0 && d.Name != "cpu" {
			t.Fatalf("two ranks on %s", d.Name)
		}
		if used[d.Name] += r.Used(); used[d.Name] > d.Free() || p.Booked(d.Name) > d.Unbooked() || r.Booked < r.Used() {
			t.Fatalf("%s is overfull: %+v", d.Name, p)
		}
	}
	for _, c := range p.Caches {
		if held := c.Blocks * layout.BlockSize; held < p.MaxModelLen && (c.Window == 0 || held < c.Window+p.MaxTokens) {
			t.Fatalf("one sequence doesn't fit its cache: %+v", p)
		}
	}
	if p.MaxSeqs > p.MaxOutputs || p.MaxSeqs > p.MaxTokens || p.States > 0 && p.States <= p.MaxSeqs {
		t.Fatalf("its limits disagree: %+v", p)
	}
}

func BenchmarkMake(b *testing.B) {
	devices := parseDevices("cuda:0 80GiB\ncuda:1 80GiB")
	for b.Loop() {
		if _, err := Make(models["70B"], options.Options{TensorParallelSize: options.Auto}, devices); err != nil {
			b.Fatal(err)
		}
	}
}
