package devicetest

import (
	"fmt"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// attentionLayer is one Attend of a program, with the weights that its reference needs.
type attentionLayer struct {
	arch.Attention
	in, out            *buffer
	queryNorm, keyNorm norm
	sinks              tensor
}

func (l *attentionLayer) String() string {
	if l.KV == arch.BorrowedKV {
		return fmt.Sprintf("Attend to a borrowed cache with window %d", l.Window)
	}
	return fmt.Sprintf("Attend with window %d", l.Window)
}

// issueAttention adds a layer to the program. attentions has each rank's cache and rotation.
func (r *rig) issueAttention(spec arch.Attention, attentions []device.Attention) *attentionLayer {
	const mean = 1.5
	l := &attentionLayer{
		Attention: spec, in: r.buffer(layout.PerToken, layout.Narrow, r.qkv(spec)), out: r.buffer(layout.PerToken, layout.Narrow, r.heads(spec)),
		queryNorm: r.newNorm(spec.QKNorm, spec.HeadDim, mean),
	}
	if spec.KV != arch.BorrowedKV {
		l.keyNorm = r.newNorm(spec.QKNorm, spec.HeadDim, mean)
	}
	var sinks matrices
	if spec.Sinks { // Most rival the greatest scores, and the last one's weight overflows a float32.
		l.sinks = r.normal(1, spec.Heads, 3, 2, r.dtype)
		l.sinks.data[spec.Heads-1] = 200
		eachHead := spec.QueryAxis()
		eachHead.Width = 1
		sinks = r.exact(l.sinks, r.deal(eachHead))
	}
	r.issue(func(rank int, ops device.Ops) {
		a := attentions[rank]
		a.QueryNorm, a.KeyNorm, a.Sinks = l.queryNorm.on(rank), l.keyNorm.on(rank), sinks.on(rank)
		a.ValueNorm, a.Scale, a.SoftCap, a.Gated, a.KV = spec.ValueNorm, spec.Scale, spec.SoftCap, spec.Gated, spec.KV
		ops.Attend(l.out.on[rank], l.in.on[rank], a)
	})
	return l
}

// head gives one of the heads in a row.
func (l *attentionLayer) head(row []float32, h int) []float32 { return row[h*l.HeadDim:][:l.HeadDim] }

// turned gives a query or a key, normalized and rotated.
func (l *attentionLayer) turned(head []float32, n norm, position int, long bool) []float32 {
	head = slices.Clone(head)
	if n.Kind != arch.NoNorm {
		divideByRMS(head, n.Epsilon)
		for i, weight := range n.weight.data {
			head[i] *= weight + n.Offset
		}
	}
	if l.Rotary != nil {
		rotate(head, l.Rotary, long, position)
	}
	return head
}

func divideByRMS(x []float32, epsilon float32) {
	rms := math.Sqrt(dot(x, x)/float64(len(x)) + float64(epsilon))
	for i, v := range x {
		x[i] = float32(float64(v) / rms)
	}
}

// keyAndValue gives what a token's input adds to the cache for one KV head, before any rounding.
func (l *attentionLayer) keyAndValue(qkv []float32, h, position int, long bool) (key, value []float32) {
	key = l.head(qkv, l.Heads+h)
	if value = key; l.KV == arch.OwnKV {
		value = l.head(qkv, l.Heads+l.KVHeads+h)
	}
	if value = slices.Clone(value); l.ValueNorm {
		divideByRMS(value, l.QKNorm.Epsilon)
	}
	return l.turned(key, l.keyNorm, position, long), value
}

// cached gives a token's keys and then its values, rounded as the cache rounds them.
func (a *attention) cached(l *attentionLayer, qkv []float32, position int, long bool) []float32 {
	kv := make([]float32, 2*l.KVHeads*l.HeadDim)
	for h := range l.KVHeads {
		roundKey, roundValue := a.dtype.Round, a.dtype.Round
		if a.plan.FP8Cache {
			roundKey, roundValue = throughFP8(l.CacheScales[h].Key), throughFP8(l.CacheScales[h].Value)
		}
		key, value := l.keyAndValue(qkv, h, position, long)
		for i := range key {
			l.head(kv, h)[i], l.head(kv, l.KVHeads+h)[i] = roundKey(key[i]), roundValue(value[i])
		}
	}
	return kv
}

// attending is a token of a step: the keys and values that it sees, and which frequencies turn it.
type attending struct {
	past [][]float32
	long bool
}

// query gives one of a token's queries, in the dtype, since the tensor cores take nothing else.
func (a *attention) query(l *attentionLayer, head []float32, token attending) []float32 {
	position, gain := len(token.past)-1, 1.0
	if r := l.Rotary; r != nil && r.QueryGain != 0 {
		gain += float64(r.QueryGain) * math.Log(1+math.Floor(float64(position)/float64(r.GainPeriod)))
	}
	query := l.turned(head, l.queryNorm, position, token.long)
	for i, x := range query {
		query[i] = a.dtype.Round(float32(gain * float64(x)))
	}
	return query
}

// reference attends for each token. To save time it leaves out most rows of a
// large step that have a long context, at a stride that no tile size shares.
func (a *attention) reference(l *attentionLayer, qkv tensor, tokens []attending) tensor {
	want := notNumbers(len(tokens), l.Heads*l.HeadDim)
	parallel(want.rows*l.Heads, func(n int) {
		i, h := n/l.Heads, n%l.Heads
		past, out, sink := tokens[i].past, l.head(want.row(i), h), math.Inf(-1)
		if l.Window > 0 {
			past = past[max(0, len(past)-l.Window):]
		}
		if len(past) > sized(a.suite, 50, 400) && want.rows > 64 && i%11 != 0 && i != want.rows-1 {
			return
		}
		if l.Sinks {
			sink = l.sinks.at(h)
		}
		key := h / (l.Heads / l.KVHeads) * l.HeadDim
		attendTo(out, a.query(l, l.head(qkv.row(i), h), tokens[i]), past, key, key+l.KVHeads*l.HeadDim, &l.Attention, sink)
		if l.Gated { // The gates come last.
			for j, gate := range l.head(qkv.row(i)[qkv.cols-want.cols:], h) {
				out[j] = float32(float64(out[j]) / (1 + math.Exp(-float64(gate))))
			}
		}
	})
	return want
}
