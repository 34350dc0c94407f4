package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/layout"
)

// BusyError means that a request would fit if others left.
type BusyError struct {
	// Need says what the request needs.
	Need string
	// Holders are those in the way, each once, with its bytes over all the devices.
	Holders []Holder
	// Advice says what would fit now, if anything would.
	Advice string
}

// Busy is the error for a need that the holders of these devices stand in the way of.
func Busy(need string, devices []Device) *BusyError {
	e := &BusyError{Need: need}
	for _, d := range devices {
		for _, h := range d.Holders {
			i := slices.IndexFunc(e.Holders, func(seen Holder) bool { return seen.ID == h.ID && seen.App == h.App })
			if i < 0 {
				e.Holders = append(e.Holders, h)
			} else {
				e.Holders[i].Bytes += h.Bytes
			}
		}
	}
	return e
}

// maxNamed is how many holders an error's text names.
const maxNamed = 8

// Held lists the holders, each with its bytes. Of many, it names the largest and adds up the rest.
func (e *BusyError) Held() string {
	named, rest := e.Holders, []Holder(nil)
	if len(named) > maxNamed+1 {
		bySize := slices.SortedStableFunc(slices.Values(named), func(a, b Holder) int { return cmp.Compare(b.Bytes, a.Bytes) })
		named, rest = bySize[:maxNamed], bySize[maxNamed:]
	}
	var holders []string
	for _, h := range named {
		holders = append(holders, fmt.Sprintf("%s by %s", bytesize.Format(h.Bytes), h))
	}
	if len(rest) > 0 {
		var bytes int64
		for _, h := range rest {
			bytes += h.Bytes
		}
		holders = append(holders, fmt.Sprintf("%s by %d others", bytesize.Format(bytes), len(rest)))
	}
	return strings.Join(holders, ", ")
}

// Situation is the error without its advice, for one who is waiting already.
func (e *BusyError) Situation() string {
	return fmt.Sprintf("the devices are busy: %s. Held: %s", cmp.Or(e.Need, "the model doesn't fit beside their holders"), e.Held())
}

func (e *BusyError) Error() string { return e.Unwrap().Error() }

// Unwrap gives the same error as a fault, with its kind and its advice as fields.
func (e *BusyError) Unwrap() error {
	return fault.Busy.Errorf("%s. Use %s to wait for them%s", e.Situation(), fault.Setting("wait", fault.Duration), e.Advice)
}

func (h Holder) String() string {
	if h.PID == 0 {
		return h.App
	}
	return fmt.Sprintf("%s (pid %d)", h.App, h.PID)
}

func (p planner) busy(devices []Device, context int) *BusyError {
	smallest, _ := p.smallest(devices, context)
	d := smallest[0].Device
	need := max(p.reservation(d), largest(smallest).Used())
	var free []string
	for _, d := range devices {
		free = append(free, fmt.Sprintf("%s on %s", bytesize.Format(d.Free()), d.Name))
	}
	where := "a device"
	if n := len(byDevice(smallest)); n > 1 {
		where = fmt.Sprintf("each of %d devices", n)
	}
	e := Busy(fmt.Sprintf("the model needs %s on %s. Free: %s", bytesize.Format(need), where, strings.Join(free, ", ")), devices)
	if n := p.longestContext(devices); n >= layout.BlockSize {
		e.Advice = fmt.Sprintf(", or max_model_len %d, which fits now", n)
	}
	return e
}

// smallest gives the ranks, on the likeliest seats, with the least batch and KV cache that they can run in.
func (p planner) smallest(devices []Device, context int) ([]Rank, cacheSize) {
	group := slices.MaxFunc(groups(devices, p.ranks), func(a, b []Device) int { return len(a) - len(b) })
	b := slices.MinFunc(p.batches(group, context), func(a, b layout.Batch) int { return a.Tokens + a.Seqs - b.Tokens - b.Seqs })
	if p.recurrent() {
		b = p.batchOf(max(p.opts.MaxNumSeqs, 1), b.Tokens)
	}
	size := p.cacheRange(b, context).least
	return p.place(p.seat(group, b, context), b, context, size), size
}

// largest gives the load of the device that the ranks fill most, as one rank.
func largest(ranks []Rank) Rank {
	var loads []Rank
	for _, together := range byDevice(ranks) {
		loads = append(loads, sum(together))
	}
	return slices.MaxFunc(loads, func(a, b Rank) int { return cmp.Compare(filled(a), filled(b)) })
}

func filled(r Rank) float64 { return float64(r.Used()) / float64(r.Device.Usable) }

// tooManyRanks is the error for a split that would leave a rank with none of some part of the model. It names the part that has the fewest.
func (p planner) tooManyRanks(ranks, most int) error {
	heads, _ := p.heads()
	count, parts := heads.Units, "attention heads"
	if d := p.model.States.Delta; d != nil && (d.ValueHeads < count || len(p.model.Caches) == 0) {
		count, parts = d.ValueHeads, "DeltaNet value heads"
	}
	for _, b := range slices.Concat(p.model.Blocks...) {
		if e := b.Experts; e != nil && e.Count == most && most < count {
			count, parts = e.Count, "experts"
		}
	}
	why := ""
	if formats := p.model.Quantization(); formats != "" && most < count {
		why = ", which must each have whole groups of its " + formats
	}
	return fault.NeverFits.Errorf("tensor_parallel_size is %d, but this model has %d %s and splits into 1 to %d ranks%s", ranks, count, parts, most, why)
}

func (p planner) neverFits(empty []Device) error {
	context := p.shortestContext()
	if len(groups(empty, p.ranks)) == 0 {
		return p.tooFewDevices(empty)
	}
	ranks, size := p.smallest(empty, context)
	if p.overStated(size) {
		return p.statedTooSmall(empty, size)
	}
	load := largest(ranks)
	d := load.Device
	return fault.NeverFits.Errorf(
		"the model doesn't fit: with tensor_parallel_size %d it needs %s on %s (weights %s, KV cache for %s %s, working memory %s), "+
			"and may use %s of that device's %s. What would fit: %s",
		p.ranks, bytesize.Format(load.Used()), d.Name, bytesize.Format(load.Weights),
		size, bytesize.Format(load.KV), bytesize.Format(load.Workspace+load.Overhead),
		bytesize.Format(p.allowance(d)), bytesize.Format(d.Usable), strings.Join(p.remedies(empty, load), ", or "))
}

// statedTooSmall is the error for a kv_cache_memory_bytes that is less than the least cache.
func (p planner) statedTooSmall(empty []Device, least cacheSize) error {
	context, stated, advice := p.shortestContext(), p.opts.KVCacheMemoryBytes, "raise it"
	if !p.recurrent() || p.longestContext(empty) > 0 {
		advice += ", or lower max_model_len"
	}
	if n := p.mostSeqs(empty); n > 0 {
		advice += fmt.Sprintf(", or use max_num_seqs %d", n)
	}
	if p.withFP8Cache().fitsAfterChange(empty, context) {
		advice += ", or use kv_cache_dtype fp8"
	}
	if p.recurrent() {
		states := cacheSize{States: least.States}
		return fault.NeverFits.Errorf("kv_cache_memory_bytes is %s, but one context of %d and %s of %s need %d bytes: %s",
			bytesize.Format(stated), context, states, bytesize.Format(p.mostCacheBytes(cacheSize{States: 1})), p.mostCacheBytes(least), advice)
	}
	block := cacheSize{Caches: slices.Repeat(Caches{{Blocks: 1}}, len(least.Caches))}
	return fault.NeverFits.Errorf("kv_cache_memory_bytes is %s, which holds %d tokens, but one context of %d needs %d bytes: %s",
		bytesize.Format(stated), stated/p.mostCacheBytes(block)*layout.BlockSize, context, p.mostCacheBytes(least), advice)
}

// mostSeqs gives what max_num_seqs would be by default, if its stated states are what doesn't fit. Otherwise it gives 0.
func (p planner) mostSeqs(devices []Device) int {
	if !p.recurrent() || p.opts.MaxNumSeqs == 0 {
		return 0
	}
	p.opts.MaxNumSeqs = 0
	plan, _ := p.fit(devices, p.chooseContext(devices))
	return plan.MaxSeqs
}

func (p planner) tooFewDevices(empty []Device) error {
	var names []string
	for _, node := range byNode(empty) {
		if node[0].Node != "" {
			names = append(names, fmt.Sprintf("%d on node %s", len(node), node[0].Node))
			continue
		}
		for _, d := range node {
			names = append(names, d.Name)
		}
	}
	reason := fmt.Sprintf("tensor_parallel_size %d needs %d devices, and has only %d (%s). ",
		p.ranks, p.ranks, len(empty), strings.Join(names, ", "))
	if n := p.fewestRanks(empty); n > 0 {
		reason += fmt.Sprintf("What would fit: tensor_parallel_size %d. ", n)
	}
	if empty[0].Node != "" {
		return fault.NeverFits.Errorf("%sAdd nodes to the cluster, or use %s to let its autoscaler add GPUs", reason, fault.Setting("wait", fault.Duration))
	}
	whole := "cpu"
	if p.kind == CUDA {
		whole = "cuda:0"
	}
	return fault.NeverFits.Errorf("%sTo rehearse on slices of one device, use %s", reason, fault.Setting("devices", fmt.Sprintf("%s/%d", whole, p.ranks)))
}

// remedies lists single changes that would make the model fit. Each has been tried.
func (p planner) remedies(empty []Device, load Rank) (remedies []string) {
	context := p.shortestContext()
	if n := p.longestContext(empty); n >= layout.BlockSize {
		remedies = append(remedies, fmt.Sprintf("max_model_len %d", n))
	}
	if n := p.mostSeqs(empty); n > 0 {
		remedies = append(remedies, fmt.Sprintf("max_num_seqs %d", n))
	}
	if n := p.mostSlots(empty); n > 0 {
		remedies = append(remedies, fmt.Sprintf("max_loras %d", n))
	}
	if n := p.fewestRanks(empty); n > 0 {
		remedies = append(remedies, fmt.Sprintf("tensor_parallel_size %d", n))
	} else if n := p.fewestRanks(copies(load.Device, p.model.MostRanks())); n > 0 && !load.Device.isHost() {
		remedies = append(remedies, fmt.Sprintf("tensor_parallel_size %d on that many such devices", n))
	}
	larger := p
	larger.opts.GPUMemoryUtilization = math.Ceil(filled(load)*100) / 100
	if larger.opts.GPUMemoryUtilization <= 1 && larger.fits(empty, context) {
		remedies = append(remedies, fmt.Sprintf("gpu_memory_utilization %g", larger.opts.GPUMemoryUtilization))
	}
	narrower := p
	narrower.dtype = dtype.BFloat16
	if narrower.fitsAfterChange(empty, context) {
		remedies = append(remedies, "dtype bfloat16")
	}
	if p.withFP8Cache().fitsAfterChange(empty, context) {
		remedies = append(remedies, "kv_cache_dtype fp8")
	}
	if quantized, ok := p.withFP8Weights(); ok && quantized.fitsAfterChange(empty, context) {
		remedies = append(remedies, "quantization fp8")
	}
	if len(remedies) == 0 {
		remedies = append(remedies, "only a smaller model, or larger devices")
	}
	return remedies
}

// mostSlots gives the most slots for adapters that would fit, among fewer than the options ask for.
func (p planner) mostSlots(devices []Device) int {
	p.model = new(*p.model)
	return sort.Search(p.model.Slots.Count-1, func(n int) bool {
		p.model.Slots.Count = n + 1
		return !p.fitsAfterChange(devices, p.shortestContext())
	})
}

// fitsAfterChange is fits for a planner whose dtype or model has changed since its ranks' bytes were counted.
func (p planner) fitsAfterChange(devices []Device, context int) bool {
	p, err := p.withRanks(p.ranks)
	return err == nil && p.fits(devices, context)
}

func (p planner) withFP8Cache() planner {
	p.model = new(*p.model)
	p.model.FP8Cache = true
	return p
}

// withFP8Weights reports false if the model is quantized already, or can't be as it loads.
func (p planner) withFP8Weights() (_ planner, ok bool) {
	config, err := hf.QuantizedOnLoad(*p.model.Config)
	if err != nil || p.model.Quantization() != "" {
		return p, false
	}
	p.model = layout.New(config)
	p.model.FP8Cache, p.model.Slots = p.opts.FP8Cache(), slotsOf(p.opts)
	return p, true
}

// copies imagines n separate devices like d.
func copies(d Device, n int) []Device {
	devices := slices.Repeat([]Device{d}, n)
	for i := range devices {
		devices[i].Name = fmt.Sprint(d.Name, "#", i)
		devices[i].Card = devices[i].Name
	}
	return devices
}
