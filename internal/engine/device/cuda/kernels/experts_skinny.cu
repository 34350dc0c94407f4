// A mixture's two products for a few tokens, whose rows aren't sorted. A block takes a strip of outputs.
#include "common.cuh"
#include "step.cuh"
#include "activation.cuh"
#include "loads.cuh"
#include "routes.cuh"
#include "quantized.cuh"
#include "quantized_skinny.cuh"

// Adds up the warps' values for each of the strip's pairs of rows. Thread i gets pair i's, and only those get true.
INLINE bool acrossWarps(float2 &y) {
  __shared__ float2 sums[WARPS][STRIP / 2];
  if (threadIdx.x % 4 == 0) sums[threadIdx.x / WARP][threadIdx.x % WARP / 4] = y;
  __syncthreads();
  if (threadIdx.x >= STRIP / 2) return false;
  y = {};
  for (int warp = 0; warp < blockDim.x / WARP; warp++)
    y.x += sums[warp][threadIdx.x].x, y.y += sums[warp][threadIdx.x].y;
  return true;
}

// The gated product of choice blockIdx.y, with its token's row of x. The warps share out the tiles.
KERNEL __launch_bounds__(WARPS *WARP, 3) void intoExperts(const Step *step, Product p, Routes routes) {
  int pair = blockIdx.y, token = pair / routes.chosen, warp = warpIndex();
  if (token >= step->rows[routes.extent] && pair > 0) return;
  awaitInputs();
  releaseNext();
  int expert = token < step->rows[routes.extent] ? routes.choices[pair].expert : -1;
  if (expert < 0) return;
  p = p.ofExpert(expert);
  StripReader reader(p, warp, warp, blockDim.x / WARP);
  __shared__ Outputs outputs[STRIP / 2];
  if (threadIdx.x < STRIP / 2) outputs[threadIdx.x] = Outputs(p, blockIdx.x * STRIP + threadIdx.x * 2);
  float c[4] = {};
  reader.multiply(c, p.x + token * p.inputBytes, p.inputBytes, 1);
  if (float2 y = acrossColumns(make_float2(c[0], c[2])); acrossWarps(y)) outputs[threadIdx.x].store(p, pair, y.x, y.y);
}

// The second products of all of token blockIdx.y's choices, and their weighted sum, as experts.cu's combine makes it.
// Each choice has a team of warps, which share out its tiles. The choices are older than the kernel ahead, so the
// weights are requested while that runs.
KERNEL __launch_bounds__(WARPS *WARP, 2) void outOfExperts(const Step *step, Product p, Routes routes,
                                                           SharedExpert shared, int team) {
  int token = blockIdx.y, warp = warpIndex();
  releaseNext();
  if (token >= step->rows[routes.extent]) return awaitInputs();
  float2 sum = {};
  for (int i = warp / team; i < routes.chosen; i += blockDim.x / WARP / team) {
    int pair = token * routes.chosen + i;
    Choice choice = routes.earlyChoice(pair);
    if (choice.expert < 0) continue;
    Product mine = p.ofExpert(choice.expert);
    StripReader reader(mine, warp, warp % team, team);
    if (warp % team > 0) mine.bias = nullptr;
    Outputs outputs(mine, blockIdx.x * STRIP + threadIdx.x % WARP / 4 * 2);
    awaitInputs();
    float c[4] = {};
    reader.multiply(c, p.x + pair * p.inputBytes, p.inputBytes, 1);
    float2 y = acrossColumns(make_float2(c[0], c[2]));
    y = outputs.finish(y.x, y.y);
    sum.x += choice.weight * y.x, sum.y += choice.weight * y.y;
  }
  awaitInputs();
  unsigned *out = static_cast<unsigned *>(p.out) + (token * p.stride + blockIdx.x * STRIP) / 2;
  if (shared.present && warp == 0) {
    unsigned pair = out[threadIdx.x / 4];
    float weight = shared.weight(token);
    sum.x += weight * widen(Narrow(pair)), sum.y += weight * widen(Narrow(pair >> 16));
  }
  if (acrossWarps(sum)) out[threadIdx.x] = narrowPair(sum.x, sum.y);
}
