// What surrounds the products of a mixture of experts: choosing them, sorting the rows, and summing the outputs.
#include "common.cuh"
#include "step.cuh"
#include "e4m3.cuh"
#include "routes.cuh"

constexpr int WARPS = 4; // In a block of route or of gather.

// An arch.Routing, with its weights.
struct Router {
  const float *logits, *selectionBias, *expertScales;
  int stride; // Of logits.
  int count, sigmoid, groups, bestGroups, renormalize;
  int first, held; // This rank's experts.
  float logitScale, scale;
};

// A key orders as its score does, and is never 0, which marks what can't be chosen.
INLINE unsigned keyOf(float score) {
  unsigned bits = __float_as_uint(score);
  return max(bits >> 31 ? ~bits : bits | 1u << 31, 1u);
}

INLINE float scoreOf(unsigned key) { return __uint_as_float(key >> 31 ? key & ~(1u << 31) : ~key); }

// Turns a token's logits into scores.
struct Scorer {
  const float *logits;
  float scale, greatest, sum; // A sum of 0 stands for sigmoids.

  INLINE Scorer(const Router &r, int token) : logits(r.logits + u64(token) * r.stride), scale(r.logitScale) {
    greatest = MINUS_INFINITY, sum = 0;
    if (r.sigmoid) return;
#pragma unroll 8
    for (int e = threadIdx.x % WARP; e < r.count; e += WARP) greatest = fmaxf(greatest, logits[e] * scale);
    greatest = acrossLanes(greatest, Greatest());
#pragma unroll 8
    for (int e = threadIdx.x % WARP; e < r.count; e += WARP) sum += __expf(logits[e] * scale - greatest);
    sum = acrossLanes(sum, Plus());
  }

  INLINE float operator()(int expert) const {
    float logit = logits[expert] * scale;
    return sum == 0 ? sigmoid(logit) : __fdividef(__expf(logit - greatest), sum);
  }
};

// Clears the keys of all but the best groups. A lane judges a group.
INLINE void keepBestGroups(unsigned *keys, const Router &r) {
  int lane = threadIdx.x % WARP, size = r.count / r.groups;
  unsigned best = 0, second = 0;
  for (int i = 0; i < size && lane < r.groups; i++) {
    unsigned key = keys[lane * size + i];
    second = max(second, min(best, key)), best = max(best, key);
  }
  unsigned mine = keyOf(scoreOf(best) + (second ? scoreOf(second) : 0));
  int better = 0;
  for (int group = 0; group < r.groups; group++) {
    unsigned theirs = __shfl_sync(ALL_LANES, mine, group);
    better += theirs > mine || theirs == mine && group < lane;
  }
  for (int i = 0; i < size && lane < r.groups && better >= r.bestGroups; i++) keys[lane * size + i] = 0;
  __syncwarp();
}

// Gives lane i the expert with the i-th best key. A lane reads and clears only its own keys.
INLINE int takeBest(unsigned *keys, int count, int chosen) {
  int lane = threadIdx.x % WARP, mine = 0;
  for (int i = 0; i < chosen; i++) {
    unsigned best = 0;
    int expert = lane;
#pragma unroll 8
    for (int e = lane; e < count; e += WARP)
      if (keys[e] > best) best = keys[e], expert = e;
    unsigned greatest = __reduce_max_sync(ALL_LANES, best);
    expert = __reduce_min_sync(ALL_LANES, best == greatest ? expert : MAX_EXPERTS);
    if (lane == expert % WARP) keys[expert] = 0;
    if (lane == i) mine = expert;
  }
  return mine;
}

// A warp chooses a token's experts. Sorted rows take their places as they come, which changes no row's result.
INLINE void choose(const Router &r, const Routes &routes, int token, unsigned *keys) {
  int lane = threadIdx.x % WARP;
  Scorer score(r, token);
#pragma unroll 8
  for (int e = lane; e < r.count; e += WARP) keys[e] = keyOf(score(e) + (r.selectionBias ? r.selectionBias[e] : 0));
  __syncwarp();
  if (r.groups > 1) keepBestGroups(keys, r);
  int expert = takeBest(keys, r.count, routes.chosen);

  float weight = lane < routes.chosen ? score(expert) : 0;
  if (r.renormalize) weight /= acrossLanes(weight, Plus()) + 1e-20f;
  if (lane >= routes.chosen) return;
  weight *= r.scale * (r.expertScales ? r.expertScales[expert] : 1);
  expert = expert >= r.first && expert < r.first + r.held ? expert - r.first : -1;
  int place = routes.runRows && expert >= 0 ? atomicAdd(&routes.tally->rows[expert], 1) : 0;
  routes.choices[token * routes.chosen + lane] = {expert, place, weight};
}

// Gives the sum of x over the threads before this one. total gets the sum over the whole block.
INLINE int sumBefore(int x, int &total) {
  __shared__ int warps[WARPS];
  int lane = threadIdx.x % WARP, upTo = x;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2)
    if (int earlier = __shfl_up_sync(ALL_LANES, upTo, distance); lane >= distance) upTo += earlier;
  __syncthreads(); // An earlier call may still be reading.
  if (lane == WARP - 1) warps[threadIdx.x / WARP] = upTo;
  __syncthreads();
  total = 0;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) upTo += warp < threadIdx.x / WARP ? warps[warp] : 0, total += warps[warp];
  return upTo - x;
}

// The block gives each expert its rows, and cuts them into runs.
INLINE void listRuns(const Routes &routes, int experts) {
  int rowsSoFar = 0, runsSoFar = 0;
  for (int e = threadIdx.x; e - threadIdx.x < experts; e += WARPS * WARP) {
    int rows = e < experts ? atomicExch(&routes.tally->rows[e], 0) : 0, allRows, allRuns;
    int start = rowsSoFar + sumBefore(rows, allRows), end = start + rows;
    Run *run = &routes.runs->first + runsSoFar + sumBefore((rows + routes.runRows - 1) / routes.runRows, allRuns);
    routes.tally->starts[e] = start;
    for (int first = start; first < end; first += routes.runRows) *run++ = {e, first, min(first + routes.runRows, end)};
    rowsSoFar += allRows, runsSoFar += allRuns;
  }
  if (threadIdx.x == 0) routes.runs->count = runsSoFar;
}

// Writes the routes. If the rows are to be sorted, the last block to finish lists the runs.
KERNEL __launch_bounds__(WARPS *WARP) void route(const Step *step, Routes routes, Router router) {
  __shared__ unsigned keys[WARPS][MAX_EXPERTS];
  releaseNext();
  int tokens = step->rows[routes.extent], token = blockIdx.x * WARPS + threadIdx.x / WARP;
  awaitInputs();
  if (token < tokens) choose(router, routes, token, keys[threadIdx.x / WARP]);
  if (!routes.runRows) return;
  __threadfence();
  __syncthreads();
  bool last = threadIdx.x == 0 && atomicInc(&routes.tally->finishedBlocks, gridDim.x - 1) == gridDim.x - 1;
  if (!__syncthreads_or(last)) return;
  __threadfence();
  listRuns(routes, router.held);
}

// Writes a product's input in the order of the sorted rows: narrow, or FP8 if there are scales. A warp takes a
// choice. x has a row for each token if fromTokens, and otherwise is in that order already.
//
// It releases the next kernel only once its own inputs are ready, so a product that follows it finds the runs written.
KERNEL __launch_bounds__(WARPS *WARP) void gather(const Step *step, Routes routes, const Narrow *x, int stride,
                                                  int fromTokens, void *out, float *outScales) {
  int pair = blockIdx.x * WARPS + threadIdx.x / WARP, lane = threadIdx.x % WARP;
  bool idle = pair >= step->rows[routes.extent] * routes.chosen;
  awaitInputs();
  releaseNext();
  if (idle) return;
  Choice choice = routes.choices[pair];
  if (choice.expert < 0) return;
  int row = routes.rowOf(choice), eights = stride / 8;
  const uint4 *__restrict__ from =
      reinterpret_cast<const uint4 *>(x) + u64(fromTokens ? pair / routes.chosen : row) * eights;
  if (!outScales) {
    uint4 *__restrict__ to = static_cast<uint4 *>(out) + u64(row) * eights;
#pragma unroll 4
    for (int i = lane; i < eights; i += WARP) to[i] = from[i];
    return;
  }
  float greatest = 0;
#pragma unroll 4
  for (int i = lane; i < eights; i += WARP) greatest = greatestSize(greatest, Eight(from[i]));
  float scale = scaleFor(acrossLanes(greatest, Greatest()));
  if (lane == 0) outScales[row] = scale;
#pragma unroll 4
  for (int i = lane; i - lane < eights; i += WARP) {
    uint2 bytes = toInterleaved(Eight(i < eights ? from[i] : uint4{}), 1 / scale);
    if (i < eights) static_cast<uint2 *>(out)[u64(row) * eights + i] = bytes;
  }
}

// Sets each token's row of out to the weighted sum of its sorted rows of y, in the order of its choices.
KERNEL void combine(const Step *step, Routes routes, Narrow *out, const Narrow *y, int stride, SharedExpert shared) {
  releaseNext();
  int token = blockIdx.x, lane = threadIdx.x % WARP;
  bool idle = token >= step->rows[routes.extent];
  awaitInputs();
  if (idle) return;
  // Lanes past the row's end stay for the shuffles, and repeat its last eight.
  int wanted = (blockIdx.y * blockDim.x + threadIdx.x) * 8, col = min(wanted, stride - 8);
  out += u64(token) * stride + col;
  Choice mine = lane < routes.chosen ? routes.choices[token * routes.chosen + lane] : Choice{-1};
  int myRow = mine.expert < 0 ? -1 : routes.rowOf(mine);

  Eight sum;
  if (shared.present && wanted == col) sum.addScaled(shared.weight(token), Eight(out));
  constexpr int AT_ONCE = 8;
  for (int first = 0; first < routes.chosen; first += AT_ONCE) {
    uint4 rows[AT_ONCE];
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) {
      int row = __shfl_sync(ALL_LANES, myRow, first + i);
      rows[i] = row < 0 ? uint4{} : *reinterpret_cast<const uint4 *>(y + u64(row) * stride + col);
    }
#pragma unroll
    for (int i = 0; i < AT_ONCE; i++) sum.addScaled(__shfl_sync(ALL_LANES, mine.weight, first + i), Eight(rows[i]));
  }
  if (wanted == col) sum.store(out);
}
