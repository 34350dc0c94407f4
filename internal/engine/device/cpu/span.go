package cpu

import (
	"math"

	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/layout"
)

// A query attends to its context a span at a time, with a softmax of the span's
// own, and the results are merged. So scratch space doesn't grow with the
// context. Spans start at fixed positions, whatever the batch.
const (
	spanBlocks    = 32
	spanPositions = spanBlocks * layout.BlockSize

	// scoreStride, an odd number of lines, spreads the rows over the cache's sets.
	scoreStride = spanPositions + kernel.Lanes

	// blocksAhead is how far ahead keys and values are fetched. A sequence's
	// blocks are often consecutive, and a wrong guess costs little.
	blocksAhead = 4
)

// A query's result for a span is a row: the weighted sum of the values, padded
// for the product, and then a line that ends with the softmax.
func resultStride(headDim int) int { return roundUp(headDim, kernel.Width) + kernel.Lanes }

// softmax is the greatest of some scores, and the sum of the weights that they
// have beside it. The sum is 0 if there are none.
type softmax struct{ peak, sum float32 }

// attentionScratch is a worker's scratch space for one task.
type attentionScratch struct {
	encoded     []byte    // One head.
	spare       []float32 // Room for a head, or for a row of scores.
	queries     []byte    // The task's, as the product takes them.
	queryStride int
	scores      []float32 // For one pass of the product.
	weights     []byte    // The same after the softmax, as the product takes them.
	runs        [2][spanBlocks]int
	widened     []byte    // A span's keys and values, if the cache is FP8.
	results     []float32 // Of one span.
	totals      []softmax // Of the spans merged so far.
}

func (g *group) newAttentionScratch() attentionScratch {
	rows, headDim, widened, multiplier := 0, 0, 0, g.kernels.Multiplier(g.cacheType())
	for _, r := range g.ranks {
		for _, c := range r.caches {
			rows, headDim = max(rows, layout.BlockSize*c.Heads/c.KVHeads), max(headDim, c.HeadDim)
			if c.FP8 {
				widened = max(widened, 2*spanBlocks*2*c.headBytes)
			}
		}
	}
	queryStride := roundUp(headDim, kernel.Lanes) * multiplier.Operand.Size()
	return attentionScratch{
		encoded:     make([]byte, 4*headDim),
		spare:       make([]float32, max(headDim, spanPositions)),
		queries:     make([]byte, rows*queryStride),
		queryStride: queryStride,
		scores:      make([]float32, multiplier.Rows()*scoreStride),
		weights:     make([]byte, multiplier.Rows()*scoreStride*4),
		widened:     make([]byte, widened),
		results:     make([]float32, rows*resultStride(headDim)),
		totals:      make([]softmax, rows),
	}
}

// query gives the head, in qkv or out, of a task's ith query. They are in order of token.
func (l *attention) query(b *buffer, p piece, kvHead, i int) []float32 {
	return l.head(b, p.first+i/l.queries, kvHead*l.queries+i%l.queries)
}

func (l *attention) stageQueries(w *worker, p piece, kvHead int) {
	for i := range p.size * l.queries {
		l.kernels.Encode(w.queries[i*w.queryStride:], l.query(l.qkv, p, kvHead, i), l.multiplier.Operand)
	}
}

// attendSpan writes the results of the staged queries for one span.
func (l *attention) attendSpan(w *worker, results []float32, p piece, kvHead, span int) {
	first := max(span*spanBlocks, l.oldest(p.position)/layout.BlockSize)
	end := min((span+1)*spanBlocks, l.newest(p, p.position)/layout.BlockSize+1)
	keyRuns, valueRuns := w.runs[keys][:end-first], w.runs[values][:end-first]
	table := l.table(p)
	for i, block := range table.Blocks[first-table.First : end-table.First] {
		keyRuns[i], valueRuns[i] = l.cache.offset(keys, kvHead, block), l.cache.offset(values, kvHead, block)
	}
	data := l.cache.data
	if l.cache.FP8 {
		data = l.cache.widen(w.widened, keyRuns, valueRuns)
	}
	stride, operand := resultStride(l.cache.HeadDim), l.multiplier.Operand
	start, size := first*layout.BlockSize, (end-first)*layout.BlockSize

	rows := p.size * l.queries
	for row, passes := 0, divideUp(rows, l.multiplier.Rows()); passes > 0; passes-- {
		n := divideUp(rows-row, passes)
		l.score(w, data, keyRuns, row, n)
		for i := range n {
			position, scores := p.position+(row+i)/l.queries, w.scores[i*scoreStride:][:size]
			if l.softCap != 0 {
				l.kernels.SoftCap(scores, w.spare, l.softCap)
			}
			s := l.weigh(scores, min(max(l.oldest(position)-start, 0), size), min(l.newest(p, position)+1-start, size))
			l.kernels.Encode(w.weights[i*scoreStride*operand.Size():], scores, operand)
			results[(row+i+1)*stride-2], results[(row+i+1)*stride-1] = s.peak, s.sum
		}
		l.sumValues(w, results[row*stride:], data, valueRuns, n)
		row += n
	}
}

// score multiplies n queries by the keys of two blocks at a time.
func (l *attention) score(w *worker, data []byte, runs []int, row, n int) {
	p := &w.product
	*p = kernel.Product{
		OutStride: scoreStride, Bias: &noBias,
		X: w.queries[row*w.queryStride:], XStride: w.queryStride,
		W: data, Lines: kernel.Lines(l.cache.dtype, l.cache.HeadDim),
		Step: kernel.LineBytes, Ahead: blocksAhead * l.cache.headBytes,
	}
	for i := 0; i < len(runs); i += 2 {
		// An odd block out is scored twice, into room that is to spare.
		p.Out, p.Runs, p.Second = w.scores[i*layout.BlockSize:], runs[i:i+1], runs[min(i+1, len(runs)-1)]-runs[i]
		l.multiplier.Multiply(p, n)
	}
}

// weigh turns scores into weights. Those outside [from, to) are not seen, and get 0.
func (l *attention) weigh(scores []float32, from, to int) softmax {
	if from == to {
		clear(scores)
		return softmax{}
	}
	for i := range from {
		scores[i] = minusInfinity
	}
	for i := to; i < len(scores); i++ {
		scores[i] = minusInfinity
	}
	peak := l.kernels.Max(scores)
	return softmax{peak, l.kernels.Exp(scores, peak, l.scale)}
}

// sumValues multiplies n rows of weights by the values, two strips at a time.
func (l *attention) sumValues(w *worker, results []float32, data []byte, runs []int, n int) {
	p, strip := &w.product, l.cache.valueStripBytes()
	*p = kernel.Product{
		OutStride: resultStride(l.cache.HeadDim), Bias: &noBias,
		X: w.weights, XStride: scoreStride * l.multiplier.Operand.Size(),
		Runs: runs, Lines: strip / kernel.LineBytes,
		Step: kernel.LineBytes, Second: strip, Ahead: blocksAhead * l.cache.headBytes,
	}
	for dim := 0; dim < l.cache.HeadDim; dim += kernel.Width {
		p.Out, p.W = results[dim:], data[dim/kernel.Lanes*strip:]
		if dim+kernel.Lanes >= l.cache.HeadDim {
			p.Second = 0
		}
		l.multiplier.Multiply(p, n)
	}
}

// merge writes a task's output from the results of each of its spans in turn.
func (l *attention) merge(w *worker, p piece, kvHead int, resultsOf func(span int) []float32) {
	totals, stride := w.totals[:p.size*l.queries], resultStride(l.cache.HeadDim)
	clear(totals)
	for span, end := l.spansOf(p); span < end; span++ {
		results := resultsOf(span)
		for i := range totals {
			result, total, out := results[i*stride:][:stride], &totals[i], l.query(l.out, p, kvHead, i)
			switch s := (softmax{result[stride-2], result[stride-1]}); {
			case s.sum == 0:
			case total.sum == 0:
				copy(out, result)
				*total = s
			default:
				// Whichever has the lower peak shrinks.
				old, fresh := float32(1), float32(math.Exp(-math.Abs(float64((s.peak-total.peak)*l.scale))))
				if s.peak > total.peak {
					old, fresh, total.peak = fresh, old, s.peak
				}
				l.kernels.Mix(out, result, old, fresh)
				total.sum = old*total.sum + fresh*s.sum
			}
		}
	}
	for i, total := range totals {
		l.normalize(w, p.first+i/l.queries, kvHead*l.queries+i%l.queries, total)
	}
}

// normalize turns a head's weighted sum of values into its output.
func (l *attention) normalize(w *worker, row, head int, total softmax) {
	if l.sinks != nil { // If this overflows, the output is rightly 0.
		total.sum += float32(math.Exp(float64(l.sinks[head] - total.peak*l.scale)))
	}
	out, factor := l.head(l.out, row, head), l.cache.factors(head/l.queries).Value/total.sum
	if l.firstGate == 0 {
		l.kernels.Scale(out, factor)
		return
	}
	// The sigmoid of x is (2·tanh(x/2) + 2)/4.
	gate := l.head(l.qkv, row, l.firstGate+head)
	l.kernels.SoftCap(gate, w.spare, 2)
	l.kernels.Shift(gate, gate, 2)
	l.kernels.Multiply(out, out, gate, factor/4)
}
