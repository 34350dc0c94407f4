// Kernels that treat each row of a buffer by itself: lookups, copies and sums.
#include "common.cuh"
#include "step.cuh"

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

// Multiplies x by scale and then, unless cap is 0, squashes it softly to within that size.
KERNEL void rescale(const Step *step, int extent, float *x, int stride, float scale, float cap) {
  releaseNext();
  awaitInputs();
  int col = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (blockIdx.x >= step->rows[extent] || col >= stride) return;
  x += u64(blockIdx.x) * stride + col;
  Eight values(x);
#pragma unroll
  for (int i = 0; i < 8; i++) values.at[i] = cap ? cap * tanhf(values.at[i] * (scale / cap)) : values.at[i] * scale;
  values.store(x);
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
