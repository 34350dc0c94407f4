// Prefill attention on Hopper, for heads of 128 and long contexts.
//
// A block has a multiprocessor to itself. Four of its warps only fetch, and two teams of four multiply 64 rows each.
// Its products are twice as wide as hopper_prefill.cu's and its queries stay in registers, so it reads half as much
// shared memory. But nothing hides its start and its end, and no decoding runs beside it.
#define LONG_PREFILL
#include "common.cuh"
#include "e4m3.cuh"
#include "paging.cuh"
#include "loads.cuh"
#include "flash.cuh"
#include "attention.cuh"
#include "decode.cuh"
#include "prefill.cuh"
#include "hopper.cuh"
#include "hopper_copy.cuh"

static_assert(HEAD_DIM == 128 && SPAN == 128 && TILES == 1, "each product is 128 wide, and a warp has 16 rows");
static_assert(!FP8_CACHE, "the tensor cores take the cache as it lies");

constexpr int FETCHERS = 4; // Warps, after the WARPS that multiply.
constexpr int STAGES = 3;
enum Side { KEYS, VALUES };

struct Shared {
  Narrow queries[ROWS * HEAD_DIM];
  Narrow spans[STAGES][2][SPAN * HEAD_DIM]; // By Side.
  Barrier filled[STAGES][2], drained[STAGES][2];
};

// A warp fetches one side of every other span. cache is the layer's, as rows of one head.
INLINE void fetchSpans(Shared &shared, const Queries &q, const Attention &a, const TensorMap &cache) {
  int side = q.warp % 2, page = q.lane / 2, panel = q.lane % 2;
  Turn<STAGES> turn{q.warp % FETCHERS / 2, 1};
  for (int first = q.firstSpan() + turn.stage * SPAN; first <= q.latest; first += 2 * SPAN) {
    Narrow *span = shared.spans[turn.stage][side];
    Barrier &filled = shared.filled[turn.stage][side];
    int row = (q.pageKeys(a.cache, first + page * PAGE) - a.cache) / HEAD_DIM + side * PAGE;
    shared.drained[turn.stage][side].await(turn.phase);
    if (first + PAGE > q.oldest() && first + SPAN - 1 <= q.latest) {
      if (q.lane == 0) filled.expect(SPAN * HEAD_DIM * sizeof(Narrow));
      __syncwarp();
      if (page < SPAN / PAGE) fetch(span + (panel * SPAN + page * PAGE) * PANEL, cache, row, panel * PANEL, filled);
    } else { // At either end some rows must become zeros, which the copy engine can't do.
#pragma unroll 1
      for (int i = 0; i < SPAN / PAGE; i++)
        copyPage(span + i * PAGE * PANEL, a.cache + u64(__shfl_sync(ALL_LANES, row, 2 * i)) * HEAD_DIM,
                 q.pageRows(first + i * PAGE), [](unsigned row, unsigned piece) { return swizzled(SPAN, row, piece); });
      commitCopies();
      awaitCopies<0>();
      showToProducts();
      __syncwarp();
      if (q.lane == 0) filled.arrive();
    }
    turn.advance(), turn.advance();
  }
}

// The teams take turns to start their products, so that one's softmax runs while the tensor cores serve the other.
INLINE void awaitTurn(int team) { asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(WARPS * WARP) : "memory"); }
INLINE void passTurn(int team) { asm volatile("bar.arrive %0, %1;" ::"r"(2 - team), "n"(WARPS * WARP) : "memory"); }
INLINE void syncTeams() { asm volatile("bar.sync 3, %0;" ::"n"(WARPS * WARP) : "memory"); }

// Like Flash::soften, but the tops rise only once a weight would pass 2^8, which is rare after the first span.
// It leaves the output alone, since a product is adding to it, and reports whether its rows must shrink.
INLINE bool softenLazily(Flash<1, SPAN> &flash, float scale, float (&shrink)[2]) {
  auto &scores = flash.scores[0];
  float(&top)[2] = flash.top[0], (&sum)[2] = flash.sum[0], greatest[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    float even = scores[0][half * 2], odd = scores[0][half * 2 + 1];
#pragma unroll
    for (int n = 1; n < SPAN / 8; n++)
      even = fmaxf(even, scores[n][half * 2]), odd = fmaxf(odd, scores[n][half * 2 + 1]);
    greatest[half] = fmaxf(even, odd);
  }
  bool rises = __any_sync(ALL_LANES, fmaxf(greatest[0] - top[0], greatest[1] - top[1]) * scale > 8);
  if (rises) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float raised = acrossLanes<4>(fmaxf(greatest[half], top[half]), [](float a, float b) { return fmaxf(a, b); });
      shrink[half] = fastExp2((top[half] - raised) * scale);
      top[half] = raised, sum[half] *= shrink[half];
    }
  }
#pragma unroll
  for (int i = 0; i < SPAN / 2; i++) {
    float &s = scores[i / 4][i % 4];
    s = fastExp2(fmaf(s, scale, -top[i % 4 / 2] * scale));
    sum[i % 4 / 2] += s;
  }
  return rises;
}

// A warp of a team, with its 16 rows.
struct Multiplier {
  Shared &shared;
  const Queries &q;
  int team = q.warp / 4;
  uint4 queries[HEAD_DIM / 16], weights[SPAN / 16];
  Flash<1, SPAN> flash;
  Turn<STAGES> turns[2] = {}; // By Side. The values are a span behind the keys.

  INLINE Multiplier(Shared &shared, const Queries &q, const Attention &a) : shared(shared), q(q) {
    q.eachPiece(a.stride, [&](int row, int piece, u64 at, bool real) {
      copyAsync(shared.queries + swizzled(ROWS, row, piece), a.qkv + at, real);
    });
    commitCopies();
    awaitCopies<0>();
    __syncwarp();
#pragma unroll
    for (int k = 0; k < HEAD_DIM / 16; k++)
      queries[k] = loadMatrices(shared.queries + swizzled(ROWS, q.warp * 16 + q.lane % 16, 2 * k + q.lane / 16));
  }

  INLINE void await(Side side) { shared.filled[turns[side].stage][side].await(turns[side].phase); }
  INLINE void release(Side side) {
    if (q.lane == 0) shared.drained[turns[side].stage][side].arrive();
    turns[side].advance();
  }

  INLINE void startScoring() {
    u64 keys = operand(shared.spans[turns[KEYS].stage][KEYS]);
    beginProducts();
#pragma unroll
    for (int k = 0; k < HEAD_DIM; k += 16)
      multiply128<true>(flash.scores[0], queries[k / 16], keys + shifted(k / PANEL * SPAN * PANEL + k % PANEL), k > 0);
    commitProducts();
  }

  INLINE void startMixing() {
    u64 values = operand(shared.spans[turns[VALUES].stage][VALUES], SPAN);
    beginProducts();
#pragma unroll
    for (int k = 0; k < SPAN; k += 16)
      multiply128<false>(flash.out[0], weights[k / 16], values + shifted(k * PANEL), true);
    commitProducts();
  }

  // Works out the weights of a span. If MIXES, the tensor cores meanwhile apply those of the span before.
  template <bool MIXES> INLINE void weigh(int first) {
    await(KEYS);
    if (MIXES) await(VALUES);
    awaitTurn(team);
    startScoring();
    if (MIXES) startMixing();
    passTurn(team);
    awaitProducts<MIXES>();
    pin(flash.scores[0]);
    release(KEYS);
    q.restrict(flash, 0, first);
    float shrink[2];
    bool shrinks = softenLazily(flash, scoreScale() * q.scales.key, shrink);
    pin(flash.scores[0]);
    awaitProducts<0>();
    pin(flash.out[0]);
    if (MIXES) release(VALUES);
    if (MIXES && shrinks) {
#pragma unroll
      for (int i = 0; i < HEAD_DIM / 2; i++) flash.out[0][i / 4][i % 4] *= shrink[i % 4 / 2];
    }
#pragma unroll
    for (int k = 0; k < SPAN / 16; k++) pin(weights[k] = flash.weights(0, k));
    pin(flash.out[0]);
  }

  INLINE void attend(const Attention &a) {
    if (team == 1) passTurn(team);
    weigh<false>(q.firstSpan());
    for (int first = q.firstSpan() + SPAN; first <= q.latest; first += SPAN) weigh<true>(first);
    await(VALUES);
    awaitTurn(team);
    startMixing();
    if (team == 0) passTurn(team);
    awaitProducts<0>();
    pin(flash.out[0]);
    syncTeams(); // The padded rows of the output reach into the first span.
    q.finish(flash, shared.queries, a);
  }
};

KERNEL __launch_bounds__((WARPS + FETCHERS) * WARP, 1) void prefillLong(const Paging *paging, Attention a,
                                                                        const __grid_constant__ TensorMap cache) {
  extern __shared__ __align__(1024) uint4 memory[];
  Shared &shared = *reinterpret_cast<Shared *>(memory);
  if (threadIdx.x < 2 * STAGES) {
    int stage = threadIdx.x / 2, side = threadIdx.x % 2;
    shared.filled[stage][side].init(1), shared.drained[stage][side].init(WARPS);
    publishBarriers();
  }
  releaseNext();
  Queries q(paging, a, WorkItem(a, ROWS, blockIdx.x));
  __builtin_assume(!q.task.shared());
  q.warp = __shfl_sync(ALL_LANES, q.warp, 0); // This tells the compiler that all lanes have the same.
  __syncthreads();
  awaitInputs();
  if (q.warp < WARPS) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    Multiplier(shared, q, a).attend(a);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    fetchSpans(shared, q, a, cache);
  }
}
