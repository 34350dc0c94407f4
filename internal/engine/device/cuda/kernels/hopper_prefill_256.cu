// Prefill attention on Hopper, for heads of 256.
#include "common.cuh"
#include "e4m3.cuh"
#include "paging.cuh"
#include "loads.cuh"
#include "flash.cuh"
#include "attention.cuh"
#include "decode.cuh"
#include "prefill.cuh"
#include "hopper.cuh"

static_assert(HEAD_DIM % PANEL == 0 && TILES == 1, "a head is whole panels, and its output fills the registers");

// There is no second tile to keep the tensor cores busy during the softmax, so a second block does that. To leave
// it room, a block has only one span: values arrive while the scores are computed, and keys while the values are mixed.
KERNEL __launch_bounds__(WARPS *WARP) void prefill(const Paging *paging, Attention a) {
  extern __shared__ __align__(1024) uint4 shared[];
  Narrow *queries = reinterpret_cast<Narrow *>(shared), *keys = queries + ROWS * HEAD_DIM,
         *values = keys + SPAN * HEAD_DIM;
  releaseNext();
  int number = decodeOrPick(paging, a, shared);
  if (number < 0) return;
  Queries q(paging, a, WorkItem(a, ROWS, number));
  awaitInputs();
  if (q.from >= q.to) return;

  auto layout = [](unsigned row, unsigned piece) { return swizzled(SPAN, row, piece); };
  auto fetch = [&](Narrow *span, const Cached *from, int first) {
    copyPage(span + q.warp * PAGE * PANEL, from, q.rowsAt(first), layout);
    commitCopies();
  };
  // Past this, the span is ready for the tensor cores, and they have finished with the other.
  auto receive = [&](Narrow *span) {
    awaitCopies<0>();
    widenPage(span + q.warp * PAGE * PANEL, layout);
    showToProducts();
    __syncthreads();
  };
  int first = q.firstSpan();
  const Cached *page = q.keysAt(a.cache, first);
  q.eachPiece(a.stride, [&](int row, int piece, u64 at, bool real) {
    copyAsync(queries + swizzled(ROWS, row, piece), a.qkv + at, real);
  });
  fetch(keys, page, first);

  Flash<TILES, SPAN> flash;
  for (; first <= q.latest; first += SPAN) {
    receive(keys);
    beginProducts();
#pragma unroll
    for (int k = 0; k < HEAD_DIM; k += 16)
      multiply64(flash.scores[0], operand(queries) + shifted(k / PANEL * ROWS * PANEL + k % PANEL),
                 operand(keys) + shifted(k / PANEL * SPAN * PANEL + k % PANEL), k > 0);
    commitProducts();
    fetch(values, page + PAGE_VALUES, first);
    page = q.keysAt(a.cache, first + SPAN);
    awaitProducts<0>();
    pin(flash.scores[0]);

    q.weigh(flash, 0, first);
    uint4 weights[SPAN / 16];
#pragma unroll
    for (int k = 0; k < SPAN / 16; k++) pin(weights[k] = flash.weights(0, k));
    receive(values);
    pin(flash.out[0]);
    beginProducts();
#pragma unroll
    for (int k = 0; k < SPAN / 16; k++)
#pragma unroll
      for (int n = 0; n < HEAD_DIM; n += PANEL)
        multiply64(flash.out[0] + n / 8, weights[k], operand(values) + shifted(n * SPAN + k * 16 * PANEL));
    commitProducts();
    if (first + SPAN <= q.latest) fetch(keys, page, first + SPAN);
    awaitProducts<0>();
    pin(flash.out[0]);
  }
  __syncthreads();
  q.finish(flash, queries, a);
}
