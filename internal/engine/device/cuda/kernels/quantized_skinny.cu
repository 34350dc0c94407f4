// A quantized linear layer for up to TOKENS rows of x.
#include "common.cuh"
#include "step.cuh"
#include "activation.cuh"
#include "loads.cuh"
#include "routes.cuh"
#include "quantized.cuh"
#include "quantized_skinny.cuh"

// A block takes a strip, and its warps, which are at least two, share out the tiles.
KERNEL __launch_bounds__(WARPS *WARP, 3) void multiply(const Step *step, Product p, int prefetches, int beside) {
  int warp = warpIndex(), lane = threadIdx.x % WARP;
  if (beside) goBeside();
  StripReader reader(p, warp, warp, blockDim.x / WARP);
  __shared__ Outputs outputs[8];
  int rows = step->rows[p.extent];
  if (threadIdx.x >= blockDim.x - 8) outputs[lane % 8] = Outputs(p, blockIdx.x * STRIP + lane % 8 * 2);
  if (!beside) awaitInputs();
  releaseNext();
  if (prefetches) reader.prefetchSecond();
  float c[4] = {};
  reader.multiply(c, p.x, p.inputBytes, rows);

  if (threadIdx.x == 0) p.readAhead.start();
  __shared__ float2 sums[2][WARPS][WARP];
  sums[0][warp][lane] = make_float2(c[0], c[2]);
  sums[1][warp][lane] = make_float2(c[1], c[3]);
  __syncthreads();
  if (warp >= 2) return;
  float2 y = {};
#pragma unroll
  for (int w = 0; w < WARPS; w++)
    if (w < blockDim.x / WARP) y.x += sums[warp][w][lane].x, y.y += sums[warp][w][lane].y;
  y = acrossColumns(y);
  if (int token = 2 * (lane % 4) + warp; token < rows) outputs[lane / 4].store(p, token, y.x, y.y);
  rejoin();
}
