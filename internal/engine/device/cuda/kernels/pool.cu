// Kernels for a model that makes one vector of each sequence.
#include "common.cuh"
#include "step.cuh"

KERNEL void addTokenTypes(const Step *step, float *x, const Narrow *table, int stride) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x;
  if (row >= step->rows[PER_TOKEN]) return;
  x += u64(row) * stride;
  table += u64(step->tokenTypes ? step->tokenTypes[row] : 0) * stride;
  for (int col = threadIdx.x * 8; col < stride; col += blockDim.x * 8) {
    Eight sum(x + col);
    sum += Eight(table + col);
    sum.store(x + col);
  }
}

// Adds each sequence's rows of x to its slot's sum, in order. The block of a sequence's first row does all of them.
KERNEL void sumChunks(const Step *step, float *sums, const float *x, int stride) {
  releaseNext();
  awaitInputs();
  int first = blockIdx.x, rows = step->rows[PER_TOKEN];
  if (first >= rows) return;
  Token token = step->tokens[first];
  if (first > 0 && step->tokens[first - 1].slot == token.slot) return;

  int end = first + 1; // A slot's rows are consecutive, so bisection finds where they stop.
  for (int beyond = rows; end < beyond;) {
    int middle = (end + beyond) / 2;
    if (step->tokens[middle].slot == token.slot)
      end = middle + 1;
    else
      beyond = middle;
  }
  for (int col = threadIdx.x * 4; col < stride; col += blockDim.x * 4) {
    float4 *total = reinterpret_cast<float4 *>(sums + u64(token.slot) * stride + col);
    float4 sum = token.position > 0 ? *total : make_float4(0, 0, 0, 0);
#pragma unroll 8
    for (int row = first; row < end; row++) {
      float4 v = *reinterpret_cast<const float4 *>(x + u64(row) * stride + col);
      sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w;
    }
    *total = sum;
  }
}

// Sets each output's row of out to its slot's sum, over the length of its sequence.
KERNEL void divideSums(const Step *step, float *out, const float *sums, int stride) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x;
  if (row >= step->rows[PER_OUTPUT]) return;
  Token last = step->tokens[step->outputs[row].row];
  for (int col = threadIdx.x * 8; col < stride; col += blockDim.x * 8) {
    Eight mean;
    mean.addScaled(1.0f / (last.position + 1), Eight(sums + u64(last.slot) * stride + col));
    mean.store(out + u64(row) * stride + col);
  }
}

// Copies each output's row of x, without its padding, to host memory. The vectors begin so many bytes past the Results'
// start.
KERNEL void emit(const Step *step, int offset, const float *x, int stride, int cols) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x;
  if (row >= step->rows[PER_OUTPUT]) return;
  float *vectors = reinterpret_cast<float *>(reinterpret_cast<char *>(step->results) + offset);
  for (int col = threadIdx.x; col < cols; col += blockDim.x)
    vectors[u64(row) * cols + col] = x[u64(row) * stride + col];
}
