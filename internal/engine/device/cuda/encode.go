package cuda

import (
	"math/bits"
	"slices"
	"unsafe"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// The structs of step.cuh, where they are explained.
type (
	stepToken  struct{ id, slot, position, longRotary int32 }
	stepOutput struct {
		row, slot, target, top, firstBias, biases, mask, topK, whole   int32
		repetition, frequency, presence, temperature, minP, topP, draw float32
	}
	stepHistory struct{ slot, first, prompt, output int32 }
	stepPair    struct { // A Bias or a Candidate.
		token int32
		value float32
	}
	stepResult struct {
		chosen stepPair
		rank   int32
		top    [device.MaxTop]stepPair
	}
	stepHeader struct {
		tokens, outputs     int32
		sections            [sections]nvidia.Address
		results, tokenTypes nvidia.Address
	}
)

const (
	sections = 5 // How many arrays a Step points to, and a Paging too. A Chunking has fewer.
)

// The layout package counts results. This compiles only if it has their size right.
var _ [layout.ResultBytes]struct{} = [unsafe.Sizeof(stepResult{})]struct{}{}

// encoder lays a batch out for the kernels, reusing its memory from step to step.
type encoder struct {
	tokens        []stepToken
	outputs       []stepOutput
	biases        []stepPair
	histories     []stepHistory
	historyTokens []int32
	tokenTypes    []int32
	pagings       []paging // By cache group.
	chunking      chunking
	drafting      drafting
	following     following // Only a card with a predictor fills it.
	wholeRows     int       // How many of the outputs need a whole row of logits.
	masks         int32     // How many are masked.
}

func (e *encoder) encode(batch *device.Batch, limits []taskLimits) {
	*e = encoder{e.tokens[:0], e.outputs[:0], e.biases[:0], e.histories[:0], e.historyTokens[:0], appendInts(e.tokenTypes[:0], batch.TokenTypes), e.pagings, e.chunking, e.drafting, e.following, 0, 0}
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		e.addTokens(seq, batch.Tokens[len(e.tokens):][:seq.Len])
	}
	for i := range batch.Outputs {
		e.addOutput(&batch.Outputs[i])
	}
	decoded := e.drafting.encode(batch, e.outputs)
	for _, h := range batch.Histories {
		e.histories = append(e.histories, stepHistory{int32(h.Slot), int32(len(e.historyTokens)), int32(len(h.Prompt)), int32(len(h.Output))})
		e.historyTokens = appendInts(appendInts(e.historyTokens, h.Prompt), h.Output)
	}
	if e.pagings == nil {
		e.pagings = make([]paging, len(limits))
	}
	for group, l := range limits {
		e.pagings[group].encode(decoded, group, l)
	}
	e.chunking.encode(batch.Seqs)
}

func appendInts(list []int32, values []int) []int32 {
	for _, v := range values {
		list = append(list, int32(v))
	}
	return list
}

func (e *encoder) addTokens(seq *device.Seq, ids []int) {
	var token stepToken
	if seq.LongRotary {
		token.longRotary = 1
	}
	for i, id := range ids {
		token.id, token.slot, token.position = int32(id), int32(seq.SlotAt(i)), int32(seq.Start+i)
		e.tokens = append(e.tokens, token)
	}
}

func (e *encoder) addOutput(o *device.Output) {
	s := &o.Sampling
	output := stepOutput{
		row: int32(o.Row), slot: int32(o.Slot), target: -1, top: -1, mask: -1, whole: -1,
		firstBias: int32(len(e.biases)), biases: int32(len(s.Bias)), topK: int32(min(s.TopK, layout.MaxVocab)),
		repetition: s.Repetition, frequency: s.Frequency, presence: s.Presence,
		temperature: s.Temperature, minP: s.MinP, topP: s.TopP, draw: s.Draw,
	}
	if o.Score {
		output.target = int32(o.Target)
	}
	if o.Logprobs {
		output.top = int32(o.Top)
	}
	if o.Masked {
		output.mask = e.masks
		e.masks++
	}
	if o.Score || o.Logprobs || s.Temperature != 0 {
		output.whole = int32(e.wholeRows)
		e.wholeRows++
	}
	for _, bias := range s.Bias {
		e.biases = append(e.biases, stepPair{int32(bias.Token), bias.Value})
	}
	e.outputs = append(e.outputs, output)
}

// sections gives the arrays in the order of Step's pointers.
func (e *encoder) sections() [sections][]byte {
	return [...][]byte{bytesOf(e.tokens), bytesOf(e.outputs), bytesOf(e.biases), bytesOf(e.histories), bytesOf(e.historyTokens)}
}

// size is the bytes of the step's input: its Step, each group's Paging, its Chunking, and then all their arrays.
func (e *encoder) size() int {
	size := headersBytes(len(e.pagings)) + len(bytesOf(e.tokenTypes)) + len(bytesOf(e.drafting.guesses)) + len(bytesOf(e.following.sequels))
	add := func(arrays [sections][]byte) {
		for _, array := range arrays {
			size += len(array)
		}
	}
	add(e.sections())
	add(e.chunking.sections())
	for i := range e.pagings {
		add(e.pagings[i].sections())
	}
	return size
}

// write fills out with the step's input as it must be at an address on the card.
func (e *encoder) write(out []byte, at, results nvidia.Address) {
	offset := headersBytes(len(e.pagings))
	place := func(arrays [sections][]byte) (addresses [sections]nvidia.Address) {
		for i, array := range arrays {
			addresses[i] = at.Plus(offset)
			offset += copy(out[offset:], array)
		}
		return addresses
	}
	header := stepHeader{tokens: int32(len(e.tokens)), outputs: int32(len(e.outputs)), sections: place(e.sections()), results: results}
	if len(e.tokenTypes) > 0 {
		header.tokenTypes = place([sections][]byte{bytesOf(e.tokenTypes)})[0]
	}
	e.drafting.at = place([sections][]byte{bytesOf(e.drafting.guesses)})[0]
	e.following.at = place([sections][]byte{bytesOf(e.following.sequels)})[0]
	copy(out, byValue(header))
	for group := range e.pagings {
		p := &e.pagings[group]
		copy(out[pagingOffset(group):], byValue(p.header(place(p.sections()))))
	}
	k := &e.chunking
	copy(out[chunkingOffset(len(e.pagings)):], byValue(chunkingHeader{int32(len(k.decodes)), int32(len(k.prefills)), place(k.sections())}))
}

// shape is the counts that a step's kernels are launched for. Steps of one shape can replay one graph.
type shape struct {
	replayed  bool
	masked    bool   // The sampling is queued by itself, once the masks are there.
	drafted   bool   // The Delta layers have drafts to take through their tokens.
	rows      [2]int // By layout.Extent.
	decodes   int    // In a step that is replayed, at least the decode tasks of any cache group. Otherwise 0.
	shares    int    // Likewise for shared tasks.
	sharing   uint64 // Has the groupBit of each cache group that has any.
	wholeRows int    // At least the encoder's, where several cards share the vocabulary. Otherwise 0.

	lora [2]loraShape // By layout.Extent.
	pass pass
}

// Past this many rows a step is so long that queueing it kernel by kernel hides behind the one before.
const maxReplayedRows = 256

// shape gives the step's own counts, or, if it should be replayed, counts
// rounded up so that a few graphs serve every batch of decoded tokens. Every buffer has at least mostRows rows.
func (e *encoder) shape(mayReplay, severalCards bool, mostRows int) shape {
	rows, decodes, wholeRows := len(e.tokens), 32, 0
	if severalCards {
		wholeRows = e.wholeRows
	}
	shares, sharing := 0, uint64(0)
	for group := range e.pagings {
		p := &e.pagings[group]
		mayReplay, decodes = mayReplay && len(p.prefills) == p.shares, max(decodes, len(p.decodes))
		if p.shares > 0 {
			shares, sharing = max(shares, p.shares, 64), sharing|groupBit(group)
		}
	}
	if !mayReplay || len(e.chunking.prefills) > 0 || rows == 0 || rows > maxReplayedRows || len(e.outputs) != rows {
		return shape{masked: e.masks > 0, drafted: e.chunking.drafted, rows: [2]int{rows, len(e.outputs)}, wholeRows: wholeRows}
	}
	rows = min(powerOfTwo(rows), roundUp(rows, 16), mostRows)
	return shape{
		replayed: true, masked: e.masks > 0, drafted: e.chunking.drafted,
		rows: [2]int{rows, rows}, decodes: powerOfTwo(decodes), wholeRows: min(powerOfTwo(wholeRows), rows),
		shares: powerOfTwo(shares), sharing: sharing,
	}
}

func groupBit(group int) uint64 { return 1 << (group % 64) }

// powerOfTwo gives the least power of two that is at least n, or 0 for 0.
func powerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

// taskCounts is how many tasks of each kind a cache group's kernels are launched for.
type taskCounts struct{ decodes, longs, prefills, merges int }

func (e *encoder) tasks(group int, s shape) taskCounts {
	if s.replayed {
		counts := taskCounts{decodes: s.decodes, merges: s.rows[layout.PerToken]}
		if s.sharing&groupBit(group) != 0 {
			counts.prefills = s.shares
		}
		return counts
	}
	p := &e.pagings[group]
	return taskCounts{len(p.decodes), p.longs, len(p.prefills) - p.longs, len(p.merges)}
}

// results turns what the kernels wrote into device.Results, reusing its memory.
type results struct {
	all     []device.Result
	top     []device.Candidate
	vectors []float32
}

func (r *results) read(outputs []device.Output, pinned []byte) {
	r.all, r.top = r.all[:0], r.top[:0]
	for i, raw := range unsafe.Slice((*stepResult)(unsafe.Pointer(unsafe.SliceData(pinned))), len(outputs)) {
		result := device.Result{Token: int(raw.chosen.token)}
		if outputs[i].Logprobs {
			first := len(r.top)
			for _, c := range raw.top[:outputs[i].Top] {
				r.top = append(r.top, device.Candidate{Token: int(c.token), Logprob: c.value})
			}
			result.Logprob, result.Rank, result.Top = raw.chosen.value, int(raw.rank), r.top[first:len(r.top):len(r.top)]
		}
		r.all = append(r.all, result)
	}
}

// readVectors copies the results' vectors, since a later step may write to the mailbox while they are in use.
func (r *results) readVectors(pinned []byte, width int) {
	r.vectors = slices.Grow(r.vectors[:0], len(r.all)*width)[:len(r.all)*width]
	copy(bytesOf(r.vectors), pinned)
	for i := 0; i < len(r.all) && width > 0; i++ {
		r.all[i].Vector = r.vectors[i*width:][:width]
	}
}
