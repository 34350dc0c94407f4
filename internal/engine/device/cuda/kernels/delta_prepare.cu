// The part of a Delta layer's prefill that needs no matrix, and so runs for all tiles at once.
#include "common.cuh"
#include "loads.cuh"
#include "delta.cuh"
#include "delta_tiles.cuh"

constexpr int MAX_GROUP = 8; // Value heads of one key head.

// Room for two of the largest blocks means fewer registers, and so more loads in flight. Elsewhere that would spill.
constexpr int RESIDENT = TAPS <= 4 && __CUDA_ARCH__ <= 900 ? 2 : 1;

// A tile's q[i]·k[j], or its k[i]·k[j].
struct alignas(16) Overlaps {
  float at[TILE][TILE];

  INLINE void compute(const Rows<KEY_DIM> &rows, const Rows<KEY_DIM> &keys) {
    float sums[2][4] = {};
#pragma unroll
    for (int col = 0; col < KEY_DIM; col += 16)
      multiplyHalves(sums[0], sums[1], loadMatrices(rows.downFirst(col)), loadMatrices(keys.acrossFirst(col)));
    int g = threadIdx.x % WARP / 4, t = threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < 8; i++) at[g + i / 2 % 2 * 8][i / 4 * 8 + 2 * t + i % 2] = sums[i / 4][i % 4];
  }
};

// Lane j has token j's rates, and follows an r of 1 at that token through the tile, in float32. The decay
// shrinks everything alike, so it stays out of the forward substitution, and nothing is ever divided by it.
INLINE Solved solve(const Overlaps &queries, const Overlaps &keys, Rates own) {
  int j = threadIdx.x % TILE;
  float reads[TILE], writes[TILE], kept = 1, keptSince = 1;
#pragma unroll
  for (int i = 0; i < TILE; i++) {
    float write = __shfl_sync(ALL_LANES, own.write, i), decay = __shfl_sync(ALL_LANES, own.decay, i);
    (i <= j ? kept : keptSince) *= decay;
    float missed = i == j ? MAGNIFIED : 0, read = 0;
#pragma unroll
    for (int m = 0; m < i; m++) missed -= keys.at[i][m] * writes[m];
    writes[i] = write * missed;
#pragma unroll
    for (int m = 0; m <= i; m++) read += queries.at[i][m] * writes[m];
    reads[i] = read * keptSince;
  }
#pragma unroll
  for (int i = 0; i < TILE; i++) writes[i] *= keptSince;
  return {{toHalves(reads, reads + 4), toHalves(reads + 8, reads + 12)},
          {toHalves(writes, writes + 4), toHalves(writes + 8, writes + 12)},
          kept,
          kept * keptSince};
}

// A block takes one key head of one tile. It has a warp for the query, one for the key, and one for each value head.
KERNEL __launch_bounds__((VALUE + MAX_GROUP) * WARP, RESIDENT) void deltaPrepare(const Chunking *chunking, Delta d,
                                                                                 Prepared p) {
  __shared__ Rows<KEY_DIM> units[2];
  __shared__ Overlaps overlaps[2];
  releaseNext();
  Tile tile = chunking->tiles[blockIdx.x / d.keyHeads];
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, role = min(warp, int(VALUE));
  unsigned keyHead = blockIdx.x % d.keyHeads, row = tile.chunk.row + tile.first;
  Head head = {int(keyHead * d.group) + warp - role, int(keyHead)};
  awaitInputs();

  Convolution<TILE> convolution;
  convolution.begin(d, tile.chunk, tile.chunk.start + tile.first, role, head);
  convolution.read(d, row, tile.length);
  bool solves = role == VALUE && lane < tile.length;
  Rates rates = solves ? ratesOf(d, row + lane, head.value) : Rates();
  float peak = 0;
  if (role == VALUE) {
    Narrow *out = d.out + u64(row) * d.outStride + head.value * VALUE_DIM + lane * 4;
#pragma unroll
    for (int i = 0; i < TILE; i++, out += d.outStride) {
      float4 v = convolution.output(i, VALUE);
      if (!convolution.busy || i >= tile.length) continue;
      *reinterpret_cast<uint2 *>(out) = make_uint2(narrowPair(v.x, v.y), narrowPair(v.z, v.w));
      peak = fmaxf(peak, fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))));
    }
    peak = acrossLanes(peak, Greatest());
  } else {
    unsigned stride = d.column(VALUE);
    Half *out = p.units + u64(row) * stride + convolution.channel;
#pragma unroll
    for (int i = 0; i < TILE; i++, out += stride) {
      float4 x = convolution.output(i, KEY);
      uint2 halves = i < tile.length ? make_uint2(halfPair(x.x, x.y), halfPair(x.z, x.w)) : uint2{};
      if (convolution.busy) *reinterpret_cast<uint2 *>(&units[role].at[i][lane * 4]) = halves;
      if (convolution.busy && i < tile.length) *reinterpret_cast<uint2 *>(out) = halves;
    }
  }
  __syncthreads();
  if (role < VALUE) overlaps[role].compute(units[role], units[KEY]);
  __syncthreads();
  if (role < VALUE) return;
  Solved solved = solve(overlaps[QUERY], overlaps[KEY], rates);
  solved.peak = peak;
  if (solves) p.solved[head.value * p.rows + row + lane] = solved;
}
