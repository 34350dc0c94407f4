package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/options"
)

// cudaStep is the tokens of a dense model's step. Longer ones multiply no faster, and leave more decoding with no prefill beside it.
const cudaStep = 2048

// cpuMixedPrefill keeps streams moving beside a long prompt. A full step takes
// a CPU seconds, and this many rows already multiply nearly as fast.
const cpuMixedPrefill = 64

// cudaShortPrefill does so on a card, while that costs no throughput. Such a step takes a little
// over two that only decode, and half of it is still enough rows to multiply at nearly full speed.
const cudaShortPrefill = 640

// Make plans one replica on some of the devices, which are of one kind and in
// order of preference. If it can't, the error is a fault.NeverFits or a *BusyError,
// unless the options are wrong whatever the devices.
func Make(model *arch.Config, opts options.Options, devices []Device) (Plan, error) {
	return MakeWithin(model, opts, devices, math.MaxInt64)
}

// MakeWithin is Make, but the batch and the KV cache are sized to hold at most
// bytesPerDevice on a device. It still takes one full context, and any size
// that the options state, so a limit of 0 gives the least that it can run in.
func MakeWithin(model *arch.Config, opts options.Options, devices []Device, bytesPerDevice int64) (Plan, error) {
	p, err := newPlanner(model, opts, devices)
	if err != nil {
		return Plan{}, err
	}
	p.limit = bytesPerDevice

	// The ranks and the context come from the empty devices, so that neighbours never change what a model is.
	empty := Emptied(devices)
	if err := p.chooseRanks(empty); err != nil {
		return Plan{}, err
	}
	context := p.chooseContext(empty)
	plan, ok := p.fit(devices, context)
	if !ok {
		return Plan{}, p.busy(devices, context)
	}

	alone, _ := p.fit(Emptied(plan.Devices()), context)
	plan.Cramped = plan.CachesLess(alone) || plan.MaxTokens < alone.MaxTokens
	plan.SmallerBatch = plan.MaxTokens < alone.MaxTokens || plan.MaxSeqs < alone.MaxSeqs
	plan.Quantization, plan.Notes = model.Quantization(), p.notes(plan, alone)
	if opts.MaxNumBatchedTokens == 0 && p.kind == CPU {
		plan.MixedPrefill = cpuMixedPrefill
	} else if opts.MaxNumBatchedTokens == 0 {
		plan.ShortPrefill = cudaShortPrefill * max(plan.MaxTokens/cudaStep, 1)
	}
	heads, kvHeads := p.heads()
	for i := range plan.Ranks {
		plan.Ranks[i].Heads, plan.Ranks[i].KVHeads = plan.Shard(i).Units(heads), plan.Shard(i).Units(kvHeads)
	}
	return plan, nil
}

// Devices lists the plan's devices in rank order, each once.
func (p Plan) Devices() []Device {
	var devices []Device
	for _, r := range p.Ranks {
		devices = append(devices, r.Device)
	}
	return slices.CompactFunc(devices, func(a, b Device) bool { return a.Name == b.Name })
}

// Booked is what the plan books on the named device, over all of its ranks.
func (p Plan) Booked(device string) (bytes int64) {
	for _, r := range p.Ranks {
		bytes += onlyIf(r.Device.Name == device, r.Booked)
	}
	return bytes
}

// planner is one model and one set of options. It is a value: a copy with one
// thing changed answers "what would fit?".
type planner struct {
	model *layout.Model
	opts  options.Options
	kind  Kind
	dtype dtype.Type
	limit int64

	// setAside is the bytes that must be left over on each rank, beside the least KV cache. Only chooseContext sets it.
	setAside int64

	ranks      int
	footprints []layout.Footprint // Each rank's.
}

func newPlanner(model *arch.Config, opts options.Options, devices []Device) (planner, error) {
	if err := opts.Validate(); err != nil {
		return planner{}, err
	}
	if opts.MaxModelLen > model.MaxPositions {
		return planner{}, fault.OptionErrorf("max_model_len", "max_model_len is %d, but this model's positions end at %d: use that or less",
			opts.MaxModelLen, model.MaxPositions)
	}
	if len(devices) == 0 {
		return planner{}, fault.NeverFits.Errorf("there are no devices to run on")
	}
	p := planner{model: layout.New(model), opts: opts, kind: devices[0].Kind, dtype: cmp.Or(model.DType, dtype.Float32)}
	asked, err := dtype.Parse(opts.DType)
	if err == nil { // Otherwise it is auto.
		p.dtype = asked
	} else if p.dtype == dtype.Float16 && model.OverflowsFloat16 {
		p.dtype = dtype.BFloat16
	}
	if p.kind == CUDA && p.dtype == dtype.Float32 {
		if asked == dtype.Float32 {
			return planner{}, fault.OptionErrorf("dtype", "dtype float32 runs only on the CPU: use bfloat16 or float16, or %s", fault.Setting("devices", "cpu"))
		}
		if p.dtype = dtype.BFloat16; model.TwoWay() {
			p.dtype = dtype.Float16 // An encoder's values stay small, and its vectors gain three bits.
		}
	}
	if cached, err := dtype.Parse(opts.KVCacheDType); err == nil && cached != p.dtype {
		return planner{}, fault.OptionErrorf("kv_cache_dtype", "kv_cache_dtype is %s, but the model runs in %s: use auto or fp8", cached, p.dtype)
	}
	if most := opts.MaxNumBatchedTokens; model.TwoWay() && most > 0 && most < p.shortestContext() {
		return planner{}, fault.OptionErrorf("max_num_batched_tokens", "max_num_batched_tokens is %d, but an encoder takes each input in one step: use %d or more", most, p.shortestContext())
	}
	p.model.FP8Cache = opts.FP8Cache() && !model.TwoWay() // An encoder keeps nothing that would be worth rounding.
	p.model.Slots = slotsOf(opts)
	return p, nil
}

func slotsOf(opts options.Options) layout.Slots {
	count, rank := opts.LoRALimits()
	return layout.Slots{Count: count, Rank: layout.PaddedLoRARank(rank)}
}

func (p planner) rules() layout.Rules {
	if p.kind == CUDA {
		return layout.CUDA{}
	}
	return layout.CPU{DType: p.dtype}
}

// heads gives the axes of the first attention layer's heads, or of a Delta layer's if there is none.
func (p planner) heads() (heads, kvHeads arch.Axis) {
	if len(p.model.Caches) == 0 {
		return p.model.States.Delta.ValueAxis(), p.model.States.Delta.KeyAxis()
	}
	return p.model.Caches[0].Heads, p.model.Caches[0].KVHeads
}

// withRanks divides the model, or says why it can't be, or why the devices couldn't run the parts.
func (p planner) withRanks(ranks int) (planner, error) {
	if most := p.model.MostRanks(); ranks < 1 || ranks > most {
		return p, p.tooManyRanks(ranks, most)
	}
	p.ranks, p.footprints = ranks, make([]layout.Footprint, ranks)
	for rank := range p.footprints {
		f := p.model.Footprint(p.rules(), layout.Shard{Rank: rank, Ranks: ranks})
		if err := p.rules().Check(f.Widths, f.Caches...); err != nil {
			return p, fault.NeverFits.Errorf("%w: use %s", err, fault.Setting("devices", "cpu"))
		}
		p.footprints[rank] = f
	}
	return p, nil
}

// chooseRanks splits the model, or says why it could never fit the empty devices.
func (p *planner) chooseRanks(empty []Device) (err error) {
	ranks := p.opts.Ranks()
	if ranks == options.Auto {
		ranks = cmp.Or(p.fewestRanks(empty), min(len(empty), p.model.MostRanks()))
	}
	if *p, err = p.withRanks(ranks); err != nil {
		return err
	}
	if !p.fits(empty, p.shortestContext()) {
		return p.neverFits(empty)
	}
	return nil
}

// fewestRanks gives the smallest split that fits, or 0 if none does.
func (p planner) fewestRanks(devices []Device) int {
	for ranks := 1; ranks <= len(devices); ranks++ {
		if split, err := p.withRanks(ranks); err == nil && split.fits(devices, p.shortestContext()) {
			return ranks
		}
	}
	return 0
}

// shortestContext is the least that the options accept.
func (p planner) shortestContext() int {
	if p.opts.MaxModelLen > 0 {
		return p.opts.MaxModelLen
	}
	return min(layout.BlockSize, p.usualContext())
}

// chooseContext gives the stated context, or else the longest that fits beside a full-sized batch.
func (p planner) chooseContext(empty []Device) int {
	if p.opts.MaxModelLen > 0 {
		return p.opts.MaxModelLen
	}
	if p.model.TwoWay() { // Its batch grows with its context.
		return max(p.shortestContext(), p.longestContext(empty))
	}
	short, _ := p.fit(empty, p.shortestContext())
	uncut, pinned := short, p
	if unlimited := p; p.mixesCaches() {
		unlimited.limit = math.MaxInt64 // A batch that the limit had cut would leave its share to the context.
		uncut, _ = unlimited.fit(empty, p.shortestContext())
	}
	if pinned.opts.MaxNumBatchedTokens = short.MaxTokens; !p.recurrent() {
		pinned.opts.MaxNumSeqs = short.MaxSeqs
	}
	return max(p.shortestContext(), p.longest(func(context int) bool {
		pinned.setAside = p.batchShare(uncut.Batch(), context)
		return pinned.fits(empty, context)
	}))
}

// longestContext gives 0 if not even one position fits.
func (p planner) longestContext(devices []Device) int {
	return p.longest(func(context int) bool { return p.fits(devices, context) })
}

func (p planner) longest(fits func(context int) bool) int {
	if fits(p.usualContext()) {
		return p.usualContext()
	}
	return sort.Search(p.usualContext(), func(n int) bool { return !fits(n + 1) })
}

func (p planner) fits(devices []Device, context int) bool {
	_, ok := p.fit(devices, context)
	return ok
}

// fit plans with the largest batch that leaves most of the room to the KV
// cache, in the first group of devices that can hold one.
func (p planner) fit(devices []Device, context int) (plan Plan, ok bool) {
	for _, group := range groups(devices, p.ranks) {
		for _, b := range p.batches(group, context) {
			b = p.boundByStates(group, b, context)
			if tried, roomy, fits := p.fill(p.seat(group, b, context), b, context); fits {
				if plan, ok = tried, true; roomy {
					break
				}
			}
		}
		if ok {
			break
		}
	}
	return plan, ok
}

// batches lists the batch sizes to try, largest first. Stated limits stay as they are.
func (p planner) batches(devices []Device, context int) []layout.Batch {
	if p.model.TwoWay() {
		return p.encoderBatches(context)
	}
	var batches []layout.Batch
	add := func(seqs, tokens int) {
		tokens = cmp.Or(p.opts.MaxNumBatchedTokens, max(tokens, p.opts.MaxNumSeqs))
		batches = append(batches, p.batchOf(cmp.Or(p.opts.MaxNumSeqs, min(seqs, tokens)), tokens))
	}
	tokens := cudaStep
	if p.kind == CPU {
		tokens = 512
	} else if !slices.ContainsFunc(devices, func(d Device) bool { return d.Usable < 70*bytesize.GiB }) {
		add(tokens/2, p.mixtureStep())
		add(tokens/2, tokens)
	}
	for ; tokens >= 2*layout.BlockSize; tokens /= 2 {
		add(tokens/8, tokens)
	}
	return slices.Compact(batches)
}

// mixtureStep gives the tokens of a step on a large card. An expert sees only some of them, and multiplies
// at full speed only from about 512 rows on, so a mixture's steps are up to four times as long as a dense model's.
func (p planner) mixtureStep() int {
	const rowsEach, longest = 512, 4 * cudaStep
	tokens := cudaStep
	for e := p.footprints[0].Widths.Experts; tokens < longest && tokens*e.Chosen < rowsEach*e.Count; {
		tokens *= 2
	}
	return tokens
}

// batchOf gives the batch of so many sequences and tokens.
func (p planner) batchOf(seqs, tokens int) layout.Batch {
	return p.withGuesses(layout.Batch{Seqs: seqs, Tokens: tokens, Outputs: max(seqs, tokens/8)}) // Scoring a prompt takes a row for each token.
}

func (p planner) notes(plan, alone Plan) (notes []string) {
	if p.opts.Ranks() == options.Auto {
		notes = append(notes, fmt.Sprintf("tensor_parallel_size is %d, the smallest that fits", p.ranks))
	}
	if p.opts.MaxModelLen <= 0 && plan.MaxModelLen < p.model.MaxPositions {
		why := "the longest that fits"
		if plan.MaxModelLen == p.usualContext() {
			why = "the length that the model's files give"
		} else if p.model.TwoWay() && plan.MaxModelLen == p.opts.MaxNumBatchedTokens {
			why = "the most that one step holds"
		} else if p.mixesCaches() {
			why = "the longest that leaves room for a batch"
		}
		notes = append(notes, fmt.Sprintf("max_model_len is %d, %s; the model allows %d", plan.MaxModelLen, why, p.model.MaxPositions))
	}
	if p.recurrent() {
		notes = append(notes, p.statesNote(plan))
	}
	notes = append(notes, p.speculationNotes()...)
	switch _, err := dtype.Parse(p.opts.DType); {
	case err != nil && p.model.DType == dtype.Float32 && p.dtype != dtype.Float32:
		notes = append(notes, fmt.Sprintf("the weights are float32, and run as %s on a GPU", p.dtype))
	case err != nil && p.model.DType == dtype.Float16 && p.dtype != dtype.Float16:
		notes = append(notes, fmt.Sprintf("the weights are float16, and run as %s, since this family's activations overflow float16", p.dtype))
	case p.dtype == dtype.Float16 && p.model.OverflowsFloat16:
		notes = append(notes, "dtype is float16, which this family's activations overflow, so replies may be nonsense: use bfloat16")
	}
	if plan.CachesLess(alone) {
		notes = append(notes, fmt.Sprintf("%s %s; it would hold %s on empty devices", smallerCacheNote, plan.Cache(), alone.Cache()))
	}
	return notes
}

// smallerCacheNote begins the note on a cache that other holders have left smaller.
const smallerCacheNote = "the KV cache holds"

// Emptied gives devices as they would be with no holders.
func Emptied(devices []Device) []Device {
	devices = slices.Clone(devices)
	for i := range devices {
		devices[i].Holders, devices[i].ForeignUse = nil, 0
	}
	return devices
}
