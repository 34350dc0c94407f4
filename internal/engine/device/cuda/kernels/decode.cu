// Attention for a step that only decodes, and the joining of any step's partial results.
#include "common.cuh"
#include "e4m3.cuh"
#include "paging.cuh"
#include "loads.cuh"
#include "flash.cuh"
#include "attention.cuh"
#include "decode.cuh"

// A block is a warp for each slice. Two blocks of one stage keep memory as busy as one of two would.
KERNEL __launch_bounds__(SLICES *WARP) void decode(const Paging *paging, Attention a) {
  constexpr int STAGES = SLICES > 1 && !FP8_CACHE ? 1 : 2;
  __shared__ alignas(16) StagedPage rings[SLICES][STAGES];
  releaseNext();
  decodeItem<STAGES>(paging, a, blockIdx.x, rings[ownSlice()]);
}

constexpr int MERGE_THREADS = 512;
constexpr int QUADS = HEAD_DIM / 4;
constexpr int TEAMS = MERGE_THREADS / QUADS;

// Joins the parts of each head. A team of threads spans a head. While there are
// teams to spare, a crew of them shares out one head's parts.
KERNEL __launch_bounds__(MERGE_THREADS) void merge(const Paging *paging, Attention a) {
  __shared__ Part teams[TEAMS];
  int heads = a.kvHeads * a.group, items = paging->mergeCount * heads;
  int crew = max(1, min(TEAMS, gridDim.x * TEAMS / max(items, 1))), crews = TEAMS / crew;
  int team = threadIdx.x / QUADS, member = team % crew, col = threadIdx.x % QUADS * 4;
  float scale = scoreScale();
  releaseNext();
  if (blockIdx.x == 0) awaitInputs();

  for (int first = blockIdx.x * crews; first < items; first += gridDim.x * crews) {
    int item = first + team / crew, head = item % heads;
    bool busy = team < crews * crew && item < items;
    Merge split = paging->merges[busy ? item / heads : 0];
    float top = NO_SCORE, sum = 0;
    if (EXTENDED && member == 0)
      top = __fdividef(a.sink(head) * LOG2_E, scale), sum = 1; // A sink is a part with no values.
    awaitInputs();
    uint2 gates = {};
    if (a.gated() && busy) gates = *reinterpret_cast<const uint2 *>(a.gatesOf(split.row, head) + col);
    float4 x = {};
    auto absorb = [&](const Part &part) {
      float4 y = *reinterpret_cast<const float4 *>(part.out + col);
      float greatest = fmaxf(top, part.top);
      float p = fastExp2((top - greatest) * scale), q = fastExp2((part.top - greatest) * scale);
      x = make_float4(x.x * p + y.x * q, x.y * p + y.y * q, x.z * p + y.z * q, x.w * p + y.w * q);
      top = greatest, sum = sum * p + part.sum * q;
    };
    if (busy) {
#pragma unroll 4
      for (int i = member; i < split.parts; i += crew) absorb(a.parts[(split.firstPart + i) * heads + head]);
      *reinterpret_cast<float4 *>(teams[team].out + col) = x;
      if (col == 0) teams[team].top = top, teams[team].sum = sum;
    }
    __syncthreads();
    if (busy && member == 0) {
#pragma unroll 4
      for (int i = 1; i < min(crew, split.parts); i++) absorb(teams[team + i]);
      if (a.gated()) {
        float2 low = sigmoids(gates.x), high = sigmoids(gates.y);
        x = make_float4(x.x * low.x, x.y * low.y, x.z * high.x, x.w * high.y);
      }
      *reinterpret_cast<uint2 *>(a.out + u64(split.row) * a.outStride + head * HEAD_DIM + col) =
          make_uint2(narrowPair(x.x / sum, x.y / sum), narrowPair(x.z / sum, x.w / sum));
    }
    __syncthreads();
  }
}
