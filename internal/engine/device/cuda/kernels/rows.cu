// Kernels that treat each row of a buffer by itself: lookups, sums and norms.
#include "common.cuh"
#include "step.cuh"
#include "e4m3.cuh"

// Copies each token's row of table, which holds ids [firstID, firstID + ids).
// Other tokens get zeros, so that the sum over ranks is the embedding.
KERNEL void embed(const Step *step, Narrow *out, const Narrow *table, int stride, int firstID, int ids,
                  const int *lastSampled) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x;
  if (row >= step->rows[PER_TOKEN]) return;
  Token token = step->tokens[row];
  int id = (token.id < 0 ? lastSampled[token.slot] : token.id) - firstID;
  for (int col = threadIdx.x * 8; col < stride; col += blockDim.x * 8)
    (id >= 0 && id < ids ? Eight(table + u64(id) * stride + col) : Eight()).store(out + u64(row) * stride + col);
}

KERNEL void addPositions(const Step *step, float *x, const Narrow *table, int stride, int offset) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x;
  if (row >= step->rows[PER_TOKEN]) return;
  x += u64(row) * stride;
  table += u64(step->tokens[row].position + offset) * stride;
  for (int col = threadIdx.x * 8; col < stride; col += blockDim.x * 8) {
    Eight sum(x + col);
    sum += Eight(table + col);
    sum.store(x + col);
  }
}

// Fills each output's row of out, from its token's row of x or from its own.
KERNEL void copyOutputs(const Step *step, float *out, int outStride, const float *x, int stride, int cols,
                        int fromTokens) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x;
  if (row >= step->rows[PER_OUTPUT]) return;
  x += u64(fromTokens ? step->outputs[row].row : row) * stride;
  out += u64(row) * outStride;
#pragma unroll 4
  for (int col = blockIdx.y * blockDim.x + threadIdx.x; col < cols; col += gridDim.y * blockDim.x) out[col] = x[col];
}

constexpr int EIGHTS = 2; // Of its row, that a thread of addNorm keeps in registers.

INLINE int columnOf(int eight) { return (eight * blockDim.x + threadIdx.x) * 8; }

// Centres the row that the block holds, if asked, and gives its norm's scale. Columns past cols are zero, and stay so.
INLINE float standardize(Eight (&x)[EIGHTS], int cols, int centred, float epsilon) {
  if (centred) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < EIGHTS * 8; i++) sum += x[i / 8].at[i % 8];
    float mean = acrossBlock(sum, 0.f, Plus()) / cols;
#pragma unroll
    for (int i = 0; i < EIGHTS * 8; i++)
      if (columnOf(i / 8) + i % 8 < cols) x[i / 8].at[i % 8] -= mean;
  }
  float squares = 0;
#pragma unroll
  for (int i = 0; i < EIGHTS * 8; i++) squares += x[i / 8].at[i % 8] * x[i / 8].at[i % 8];
  return rsqrtf(acrossBlock(squares, 0.f, Plus()) / cols + epsilon);
}

INLINE float greatestSize(float greatest, const Eight &x) {
#pragma unroll
  for (int i = 0; i < 8; i++) greatest = fmaxf(greatest, fabsf(x.at[i]));
  return greatest;
}

// Chooses the scale of the block's row, which takes its greatest size to FP8's. It gives what to multiply the row by.
INLINE float chooseScale(float greatest, float *scales) {
  float scale = fmaxf(acrossBlock(greatest, 0.f, Greatest()), 1e-20f) / MAX_E4M3; // A row of zeros needs one too.
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
  return 1 / scale;
}

// Writes the block's row as a product's input: narrow, or FP8 if there are scales.
INLINE void storeInput(const Eight (&x)[EIGHTS], void *out, float *scales, int stride) {
  float factor = scales ? chooseScale(greatestSize(greatestSize(0, x[0]), x[1]), scales) : 0;
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    u64 at = u64(blockIdx.x) * stride + columnOf(i);
    if (scales) {
      uint2 bytes = toInterleaved(x[i], factor);
      if (columnOf(i) < stride) static_cast<uint2 *>(out)[at / 8] = bytes;
    } else if (columnOf(i) < stride) {
      x[i].store(static_cast<Narrow *>(out) + at);
    }
  }
}

// The all-reduce among the slices of a card, the residual addition and the next
// norm, in one pass over a row.
//
// First x (or zero, with replace) gains bias and each of the terms, which lie
// termStride apart. Then its norm, or a plain copy if there is no normWeight,
// goes to out as storeInput writes it, or without one to x itself.
KERNEL __launch_bounds__(1024) void addNorm(const Step *step, int extent, float *x, int cols, int stride, int replace,
                                            const Narrow *terms, int termCount, u64 termStride, const Narrow *bias,
                                            const Narrow *normWeight, const Narrow *normBias, int centred,
                                            float epsilon, void *out, float *outScales) {
  releaseNext();
  bool idle = blockIdx.x >= step->rows[extent];
  u64 row = u64(blockIdx.x) * stride;
  Eight sum[EIGHTS], weight[EIGHTS];
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (normWeight && col < stride) weight[i] = Eight(normWeight + col);
  }
  awaitInputs();
  if (idle) return;

  // Load everything before the first store, which the compiler must assume to alias.
  Eight first[EIGHTS];
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (col < stride && !replace) sum[i] = Eight(x + row + col);
    if (col < stride && termCount > 0) first[i] = Eight(terms + row + col);
  }
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (col >= stride) continue;
    sum[i] += first[i];
#pragma unroll 1
    for (int term = 1; term < termCount; term++) sum[i] += Eight(terms + term * termStride + row + col);
    if (bias) sum[i] += Eight(bias + col);
    if ((termCount > 0 || bias) && out) sum[i].store(x + row + col);
  }

  float scale = normWeight ? standardize(sum, cols, centred, epsilon) : 1;
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (col >= stride) continue;
    if (normWeight) sum[i].scale(scale, weight[i]);
    if (normBias) sum[i] += Eight(normBias + col);
    if (!out) sum[i].store(x + row + col);
  }
  if (out) storeInput(sum, out, outScales, stride);
}

// What is left of addNorm when x has nothing to gain. It needs few registers, so more rows are in flight.
KERNEL __launch_bounds__(1024) void normalize(const Step *step, int extent, const float *x, int cols, int stride,
                                              const Narrow *normWeight, const Narrow *normBias, int centred,
                                              float epsilon, void *out, float *outScales) {
  releaseNext();
  awaitInputs();
  if (blockIdx.x >= step->rows[extent]) return;
  u64 row = u64(blockIdx.x) * stride;
  Eight values[EIGHTS];
#pragma unroll
  for (int i = 0; i < EIGHTS; i++)
    if (columnOf(i) < stride) values[i] = Eight(x + row + columnOf(i));
  float scale = standardize(values, cols, centred, epsilon);
#pragma unroll
  for (int i = 0; i < EIGHTS; i++) {
    int col = columnOf(i);
    if (col >= stride) continue;
    values[i].scale(scale, Eight(normWeight + col));
    if (normBias) values[i] += Eight(normBias + col);
  }
  storeInput(values, out, outScales, stride);
}

// Rounds an input that no norm has made to FP8. What doesn't fit the registers is read twice.
KERNEL __launch_bounds__(1024) void roundToFP8(const Step *step, int extent, const Narrow *x, int stride, uint2 *out,
                                               float *outScales) {
  releaseNext();
  awaitInputs();
  if (blockIdx.x >= step->rows[extent]) return;
  x += u64(blockIdx.x) * stride, out += u64(blockIdx.x) * stride / 8;
  constexpr int AT_ONCE = 4;
  uint4 loaded[AT_ONCE];
  auto load = [&](int first) {
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++)
      loaded[i] = columnOf(first + i) < stride ? *reinterpret_cast<const uint4 *>(x + columnOf(first + i)) : uint4{};
  };
  int last = (stride - 1) / (AT_ONCE * 8 * blockDim.x) * AT_ONCE;
  float greatest = 0;
  for (int first = 0; first <= last; first += AT_ONCE) {
    load(first);
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) greatest = greatestSize(greatest, Eight(loaded[i]));
  }
  float factor = chooseScale(greatest, outScales);
  for (int first = last; first >= 0; first -= AT_ONCE) {
    if (first < last) load(first);
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      uint2 bytes = toInterleaved(Eight(loaded[i]), factor);
      if (columnOf(first + i) < stride) out[columnOf(first + i) / 8] = bytes;
    }
  }
}

// Sets out to the sum of the terms, which lie termStride apart. Either side may
// be wide or narrow, and on the card or in pinned host memory.
KERNEL void sumTerms(void *out, int outWide, const void *terms, int termsWide, int termCount, u64 termStride,
                     u64 count) {
  awaitInputs();
  u64 at = (u64(blockIdx.x) * blockDim.x + threadIdx.x) * 8;
  if (at >= count) return;
  Eight sum;
  for (int term = 0; term < termCount; term++) {
    u64 from = term * termStride + at;
    sum +=
        termsWide ? Eight(static_cast<const float *>(terms) + from) : Eight(static_cast<const Narrow *>(terms) + from);
  }
  if (outWide)
    sum.store(static_cast<float *>(out) + at);
  else
    sum.store(static_cast<Narrow *>(out) + at);
}
