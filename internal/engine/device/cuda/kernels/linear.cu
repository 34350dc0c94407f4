// Linear layers: the whole of one for a few rows, and what cuBLAS leaves undone for many.
#include "common.cuh"
#include "step.cuh"
#include "activation.cuh"
#include "loads.cuh"

// Adds the bias to a product and activates it. If up isn't 0, the product is a
// gate, and the other half begins at that column.
KERNEL void finish(const Step *step, int extent, void *out, int wide, int stride, const void *product, int up,
                   const Narrow *bias, int activation) {
  releaseNext();
  int col = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  bool idle = blockIdx.x >= step->rows[extent] || col >= stride;
  awaitInputs();
  if (idle) return;
  u64 from = u64(blockIdx.x) * (stride + up) + col, to = u64(blockIdx.x) * stride + col;
  auto load = [&](u64 at) {
    return wide ? Eight(static_cast<const float *>(product) + at) : Eight(static_cast<const Narrow *>(product) + at);
  };
  Eight x = load(from), factor = up ? load(from + up) : Eight();
  if (bias) x += Eight(bias + col);
  if (bias && up) factor += Eight(bias + up + col);
#pragma unroll
  for (int i = 0; i < 8; i++) x.at[i] = activate(x.at[i], activation) * (up ? factor.at[i] : 1);
  if (wide)
    x.store(static_cast<float *>(out) + to);
  else
    x.store(static_cast<Narrow *>(out) + to);
}

constexpr int SKINNY_WARPS = 8;
constexpr int CHUNK = 64; // Columns that a warp takes at a time.
constexpr int DEPTH = 2;  // Chunks in flight for each warp. With more, fewer blocks fit, and it is slower.

// A whole linear layer for up to 8 rows of x, at the speed that weights can be read.
//
// A block takes 16 rows of the weight as the left side of a tensor-core product:
// 16 neighbours, or 8 of a gate and their 8 partners, up rows later. Its warps
// share out the columns. A dot product doesn't care about their order, so each
// lane feeds the tensor core its own 16 bytes, straight from memory.
//
// The first weights are requested before the inputs are ready. That keeps memory
// busy through the small kernels that lie between two of these. Prefetching
// much further, into L2, delays those kernels by more than it gains.
KERNEL __launch_bounds__(SKINNY_WARPS *WARP, 3) void skinny(const Step *step, int extent, void *out, int wide,
                                                            int stride, const Narrow *x, const Narrow *weight, int cols,
                                                            int up, const Narrow *bias, int activation,
                                                            ReadAhead readAhead, int beside) {
  constexpr int ROUND = SKINNY_WARPS * CHUNK;
  if (beside) goBeside();
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, g = lane / 4, t = lane % 4;
  int upper = blockIdx.x * (up ? 8 : 16) + g, lower = upper + (up ? up : 8);
  const Narrow *upperRow = weight + u64(upper) * cols, *lowerRow = weight + u64(lower) * cols;
  int first = warp * CHUNK + t * 8;

  uint4 a[DEPTH][2], b[DEPTH][2], v[DEPTH][2] = {};
  auto requestWeights = [&](int slot, int col) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      a[slot][half] = loadOnce(upperRow + col + half * 32);
      b[slot][half] = loadOnce(lowerRow + col + half * 32);
    }
  };
#pragma unroll
  for (int slot = 0; slot < DEPTH; slot++)
    if (first + slot * ROUND < cols) requestWeights(slot, first + slot * ROUND);

  int rows = step->rows[extent];
  if (!beside) awaitInputs();
  releaseNext();
  auto requestInputs = [&](int slot, int col) {
#pragma unroll
    for (int half = 0; half < 2; half++)
      if (g < rows) v[slot][half] = *reinterpret_cast<const uint4 *>(x + g * cols + col + half * 32);
  };
#pragma unroll
  for (int slot = 0; slot < DEPTH; slot++)
    if (first + slot * ROUND < cols) requestInputs(slot, first + slot * ROUND);

  float c[4] = {};
  for (int base = first; base < cols; base += DEPTH * ROUND) {
#pragma unroll
    for (int slot = 0; slot < DEPTH; slot++) {
      int col = base + slot * ROUND, next = col + DEPTH * ROUND;
      if (col >= cols) break;
#pragma unroll
      for (int half = 0; half < 2; half++) {
        uint4 p = a[slot][half], q = b[slot][half], in = v[slot][half];
        multiplyAdd(c, make_uint4(p.x, q.x, p.y, q.y), in.x, in.y);
        multiplyAdd(c, make_uint4(p.z, q.z, p.w, q.w), in.z, in.w);
      }
      if (next < cols) requestWeights(slot, next), requestInputs(slot, next);
    }
  }

  if (threadIdx.x == 0) readAhead.start();
  __shared__ float2 sums[2][SKINNY_WARPS][WARP];
  sums[0][warp][lane] = make_float2(c[0], c[2]);
  sums[1][warp][lane] = make_float2(c[1], c[3]);
  __syncthreads();
  rejoin();
  int row = 2 * t + warp;
  if (warp >= 2 || row >= rows) return;
  float high = bias ? widen(bias[upper]) : 0, low = bias ? widen(bias[lower]) : 0;
#pragma unroll
  for (int w = 0; w < SKINNY_WARPS; w++) high += sums[warp][w][lane].x, low += sums[warp][w][lane].y;
  auto put = [&](int col, float value) {
    if (wide)
      static_cast<float *>(out)[row * stride + col] = value;
    else
      static_cast<Narrow *>(out)[row * stride + col] = narrow(value);
  };
  put(upper, activate(high, activation) * (up ? low : 1));
  if (!up) put(lower, activate(low, activation));
}
