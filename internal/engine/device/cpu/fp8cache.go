package cpu

import (
	"encoding/binary"

	"github.com/hotseat/hotseat/internal/dtype"
	"github.com/hotseat/hotseat/internal/engine/device/cpu/kernel"
	"github.com/hotseat/hotseat/internal/hf/arch"
	"github.com/hotseat/hotseat/internal/layout"
)

// An FP8 cache is a float16 one with a byte for each value. Attention widens a
// span of it at a time, and multiplies by that copy with the float16 kernels.
//
// Widening only moves an E4M3's bits to their places in a float16, whose exponent has a greater
// bias. That gives exactly the value divided by rebias, which is made up for along with the scales.
const rebias = 256

// cacheType is the type of the keys and values that attention multiplies by.
func (g *group) cacheType() dtype.Type {
	if g.plan.FP8Cache {
		return dtype.Float16
	}
	return g.plan.DType
}

// factors gives what a head's keys and values, as attention sees them, have yet to be multiplied by.
func (c layerCache) factors(head int) arch.CacheScale {
	if !c.FP8 {
		return arch.CacheScale{Key: 1, Value: 1}
	}
	scale := c.Scales[c.layer*c.KVHeads+head]
	return arch.CacheScale{Key: rebias * scale.Key, Value: rebias * scale.Value}
}

// interleaved says which byte of a line of FP8 holds a lane's value. Of every eight,
// the first four are in the even bytes, so that widening needn't spread bytes apart.
func interleaved(lane int) int { return lane&^7 | lane&3<<1 | lane>>2&1 }

// setFP8 is setKey and setValue for an FP8 cache. No byte widens to a NaN, so a block needs no clearing.
func (c layerCache) setFP8(head, block, position int, key, value []float32) {
	const lanes = kernel.Lanes
	scale := c.Scales[c.layer*c.KVHeads+head]
	keyData := c.data[c.offset(keys, head, block)+interleaved(position):]
	valueData := c.data[c.offset(values, head, block)+position*lanes:]
	for i := range key {
		keyData[i*lanes] = dtype.ToE4M3(key[i] / scale.Key)
		valueData[i/lanes*lanes*layout.BlockSize+interleaved(i%lanes)] = dtype.ToE4M3(value[i] / scale.Value)
	}
}

// widen copies the blocks at some offsets to a buffer, which it returns. It replaces each offset with that of the copy.
func (c *cache) widen(buffer []byte, keyRuns, valueRuns []int) []byte {
	at := 0
	for _, runs := range [...][]int{keyRuns, valueRuns} {
		for i, offset := range runs {
			widenBytes(buffer[at:], c.data[offset:][:c.headBytes])
			runs[i], at = at, at+2*c.headBytes
		}
	}
	return buffer
}

// widenBytes takes a multiple of 32 bytes. Its loop is unrolled, since the compiler does not do that.
func widenBytes(out, in []byte) {
	for len(in) >= 32 && len(out) >= 64 {
		widenEight(out[0:16], in[0:8])
		widenEight(out[16:32], in[8:16])
		widenEight(out[32:48], in[16:24])
		widenEight(out[48:64], in[24:32])
		in, out = in[32:], out[64:]
	}
}

func widenEight(out, in []byte) {
	const signs, sizes = 0x8000_8000_8000_8000, 0x3f80_3f80_3f80_3f80
	x := binary.LittleEndian.Uint64(in)
	binary.LittleEndian.PutUint64(out, x<<8&signs|x<<7&sizes)
	binary.LittleEndian.PutUint64(out[8:], x&signs|x>>1&sizes)
}
