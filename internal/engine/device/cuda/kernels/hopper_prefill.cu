// Prefill attention on Hopper, for heads of 64 and 128.
#include "common.cuh"
#include "e4m3.cuh"
#include "paging.cuh"
#include "loads.cuh"
#include "flash.cuh"
#include "attention.cuh"
#include "decode.cuh"
#include "prefill.cuh"
#include "hopper.cuh"

static_assert(HEAD_DIM % PANEL == 0 && TILES == 2, "a head is whole panels, and two tiles take turns");

constexpr int SPAN_VALUES = SPAN * HEAD_DIM;

// The tensor cores work on one tile while the threads take the other's softmax,
// and the next span's keys and values arrive meanwhile.
KERNEL __launch_bounds__(WARPS *WARP) void prefill(const Paging *paging, Attention a) {
  extern __shared__ __align__(1024) uint4 shared[];
  Narrow *queries = reinterpret_cast<Narrow *>(shared), *spans = queries + ROWS * HEAD_DIM; // Two of keys then values.
  releaseNext();
  int number = decodeOrPick(paging, a, shared);
  if (number < 0) return;
  Queries q(paging, a, WorkItem(a, ROWS, number));
  awaitInputs();
  if (q.from >= q.to) return;

  auto spanAt = [&](int first) { return spans + first / SPAN % 2 * 2 * SPAN_VALUES; };
  auto layout = [](unsigned row, unsigned piece) { return swizzled(SPAN, row, piece); };
  auto fetch = [&](const Cached *page, int first) {
    Narrow *to = spanAt(first) + q.warp * PAGE * PANEL;
    copyPage(to, page, q.rowsAt(first), layout);
    copyPage(to + SPAN_VALUES, page + PAGE_VALUES, q.rowsAt(first), layout);
    commitCopies();
  };
  auto widenSpan = [&](int first) {
    if (!FP8_CACHE || first > q.latest) return;
    Narrow *page = spanAt(first) + q.warp * PAGE * PANEL;
    awaitCopies<0>();
    widenPage(page, layout);
    widenPage(page + SPAN_VALUES, layout);
  };
  int first = q.firstSpan();
  q.eachPiece(a.stride, [&](int row, int piece, u64 at, bool real) {
    copyAsync(queries + swizzled(ROWS, row, piece), a.qkv + at, real);
  });
  fetch(q.keysAt(a.cache, first), first);
  const Cached *next = q.keysAt(a.cache, first + SPAN);
  widenSpan(first);

  Flash<TILES, SPAN> flash;
  for (; first <= q.latest; first += SPAN) {
    awaitCopies<0>();
    showToProducts();
    __syncthreads();
    u64 left = operand(queries), keys = operand(spanAt(first)), values = keys + shifted(SPAN_VALUES);
    beginProducts();
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
#pragma unroll
      for (int k = 0; k < HEAD_DIM; k += 16)
        multiply64(flash.scores[tile], left + shifted(k / PANEL * ROWS * PANEL + tile * TILE_ROWS * PANEL + k % PANEL),
                   keys + shifted(k / PANEL * SPAN * PANEL + k % PANEL), k > 0);
      commitProducts();
    }
    if (first + SPAN <= q.latest) fetch(next, first + SPAN);
    next = q.keysAt(a.cache, first + 2 * SPAN);

#pragma unroll
    for (int tile = 0; tile < TILES; tile++) {
      awaitProducts<1>();
      pin(flash.scores[tile]);
      q.weigh(flash, tile, first);
      uint4 weights[SPAN / 16];
#pragma unroll
      for (int k = 0; k < SPAN / 16; k++) weights[k] = flash.weights(tile, k);
      pin(flash.out[tile]);
      beginProducts();
#pragma unroll
      for (int k = 0; k < SPAN / 16; k++)
#pragma unroll
        for (int n = 0; n < HEAD_DIM; n += PANEL)
          multiply64(flash.out[tile] + n / 8, weights[k], values + shifted(n * SPAN + k * 16 * PANEL));
      commitProducts();
    }
    widenSpan(first + SPAN); // The tensor cores are still mixing the values.
    awaitProducts<0>();
    pin(flash.out[0]), pin(flash.out[1]);
  }
  __syncthreads();
  q.finish(flash, queries, a);
}
