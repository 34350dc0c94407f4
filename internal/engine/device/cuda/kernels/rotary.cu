// What comes between the QKV projection and attention: head norms, rotation, and the cache.
#include "common.cuh"
#include "step.cuh"
#include "e4m3.cuh"
#include "paging.cuh"

constexpr int LANES = HEAD_DIM / 8; // Threads to a head, with eight elements each.
constexpr int ROTATE_THREADS = 256;
constexpr int HEADS = ROTATE_THREADS / LANES; // In a run.
constexpr int RUNS = 3;                       // The most that a block takes.

// How many blocks of rotate a multiprocessor holds. With four, the largest kernels would run out of registers.
constexpr int residentBlocks() { return HEAD_DIM > 256 || EXTENDED && ROTATE_THREADS % LANES != 0 ? 3 : 4; }

// Computes, once for all layers, what each element of a head and its partner
// are multiplied by. A thread is an element. The table is [tokens, 4, LANES] of
// two such pairs, so that the loads in rotate are contiguous. A long
// sequence's frequencies start at invFreq[longAt].
KERNEL void angles(const Step *step, float2 *table, const float *invFreq, int pairs, int longAt, float scale) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x, element = threadIdx.x;
  if (row >= step->rows[PER_TOKEN]) return;
  float2 factors = make_float2(1, 0);
  if (element < 2 * pairs) {
    Token token = step->tokens[row];
    float sine, cosine;
    sincosf(float(token.position) * invFreq[token.longRotary * longAt + element % pairs], &sine, &cosine);
    factors = make_float2(cosine * scale, (element < pairs ? -sine : sine) * scale);
  }
  table[u64(row) * HEAD_DIM + (element % 8 / 2 * LANES + element / 8) * 2 + element % 2] = factors;
}

// What only EXTENDED kernels do, as arch.Attention describes it. attend.go writes the same struct.
struct Extras {
  float normOffset, queryGain;
  int gainPeriod;
  bool valueNorm, keyIsValue;
};

// Normalizes and rotates one token's queries in place, and moves its keys and
// values to the cache. The token's blocks take its runs of heads in turn.
// A layer that borrows its keys and values has no kvHeads here.
KERNEL __launch_bounds__(ROTATE_THREADS,
                         residentBlocks()) void rotate(const Step *step, const Paging *paging, Narrow *qkv, int stride,
                                                       int heads, int kvHeads, Cached *cache, const Narrow *queryNorm,
                                                       const Narrow *keyNorm, float epsilon, const float4 *table,
                                                       int pairs, const Scales *scales, Extras extras) {
  releaseNext();
  __shared__ float shared[8][ROTATE_THREADS];
  int row = blockIdx.x, lane = threadIdx.x % LANES, leader = threadIdx.x - lane, total = heads + 2 * kvHeads;
  bool idle = row >= step->rows[PER_TOKEN];
  int position = step->tokens[idle ? 0 : row].position, page = paging->tokenPages[idle ? 0 : row];
  awaitInputs();
  if (idle) return;

  auto firstOf = [&](int run) -> int { return (run * gridDim.y + blockIdx.y) * HEADS; };
  int offset = threadIdx.x < HEADS * LANES ? threadIdx.x / LANES : total;
  qkv += u64(row) * stride + lane * 8;
  uint4 loaded[RUNS] = {};
#pragma unroll
  for (int run = 0; run < RUNS; run++)
    if (int head = firstOf(run) + offset; head < total) {
      if (EXTENDED && extras.keyIsValue && head >= heads + kvHeads) head -= kvHeads;
      loaded[run] = *reinterpret_cast<uint4 *>(qkv + head * HEAD_DIM);
    }
  float4 factors[4];
#pragma unroll
  for (int i = 0; i < 4; i++)
    if (pairs) factors[i] = table[(u64(row) * 4 + i) * LANES + lane];

#pragma unroll
  for (int run = 0; run < RUNS && firstOf(run) < total; run++) {
    int head = firstOf(run) + offset;
    bool isQuery = head < heads, turns = head < heads + kvHeads;
    Eight x(loaded[run]);
    if (run > 0) __syncthreads(); // The last run may still be reading.

    if (queryNorm) {
      float squares = 0;
#pragma unroll
      for (int i = 0; i < 8; i++) squares += x.at[i] * x.at[i];
      shared[0][threadIdx.x] = squares;
      __syncthreads();
      if (turns || EXTENDED && extras.valueNorm && head < total) {
        squares = 0;
        for (int i = 0; i < LANES; i++) squares += shared[0][leader + i];
        float factor = rsqrtf(squares / HEAD_DIM + epsilon);
        Eight weights = turns ? Eight((isQuery ? queryNorm : keyNorm) + lane * 8) : Eight();
#pragma unroll
        for (int i = 0; EXTENDED && i < 8; i++) weights.at[i] += turns ? extras.normOffset : 1;
        x.scale(factor, weights);
      }
      __syncthreads();
    }

    if (pairs) {
#pragma unroll
      for (int i = 0; i < 8; i++) shared[i][threadIdx.x] = x.at[i];
      __syncthreads();
#pragma unroll
      for (int i = 0; i < 8; i++) {
        int element = lane * 8 + i, partner = element < pairs ? element + pairs : element - pairs;
        float4 f = factors[i / 2];
        if (turns)
          x.at[i] = x.at[i] * (i % 2 ? f.z : f.x) + shared[partner % 8][leader + partner / 8] * (i % 2 ? f.w : f.y);
      }
    }

    if (EXTENDED && isQuery && extras.queryGain != 0) {
      float gain = 1 + extras.queryGain * __logf(1 + position / extras.gainPeriod);
#pragma unroll
      for (int i = 0; i < 8; i++) x.at[i] *= gain;
    }

    auto kvHead = [&] { return head - heads - (turns ? 0 : kvHeads); };
    auto slot = [&] {
      return keysOf(cache, page, kvHeads, kvHead()) + (turns ? 0 : PAGE_VALUES) + position % PAGE * HEAD_DIM + lane * 8;
    };
#if FP8_CACHE
    bool caches = !isQuery && head < total;
    Scales s = scalesOf(scales, caches ? kvHead() : 0);
    uint2 bytes = toInterleaved(x, 1 / (turns ? s.key : s.value));
    if (isQuery) x.store(qkv + head * HEAD_DIM);
    if (caches) *reinterpret_cast<uint2 *>(slot()) = bytes;
#else
    if (isQuery)
      x.store(qkv + head * HEAD_DIM);
    else if (head < total)
      x.store(slot());
#endif
  }
}
