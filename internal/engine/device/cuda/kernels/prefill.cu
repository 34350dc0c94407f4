// Prefill attention for any card and head size.
#include "common.cuh"
#include "e4m3.cuh"
#include "paging.cuh"
#include "loads.cuh"
#include "flash.cuh"
#include "attention.cuh"
#include "decode.cuh"
#include "prefill.cuh"

// Values arrive while the scores are computed, and the next keys while the values are mixed.
KERNEL __launch_bounds__(WARPS *WARP) void prefill(const Paging *paging, Attention a) {
  extern __shared__ uint4 shared[];
  Narrow *queries = reinterpret_cast<Narrow *>(shared), *keys = queries + ROWS * PITCH, *values = keys + SPAN * PITCH;
  if constexpr (SLICES > 1) {
    int before = ownSlice() * (ROWS + 2 * SPAN) * PITCH;
    queries += before, keys += before, values += before;
  }
  releaseNext();
  int number = decodeOrPick(paging, a, shared);
  if (number < 0) return;
  Queries q(paging, a, WorkItem(a, ROWS, number));
  awaitInputs();
  if (q.from >= q.to) return;

  auto fetch = [&](Narrow *to, const Cached *from, int first) {
    copyPage(to + q.warp * PAGE * PITCH, from, q.rowsAt(first));
    commitCopies();
  };
  int first = q.firstSpan();
  const Cached *page = q.keysAt(a.cache, first);
  q.eachPiece(a.stride, [&](int row, int piece, u64 at, bool real) {
    copyAsync(queries + Padded()(row, piece), a.qkv + at, real);
  });
  fetch(keys, page, first);

  Flash<TILES, SPAN> flash;
  const Narrow *mine = queries + Padded()(q.warp * 16 + q.lane % 16, q.lane / 16);
  for (; first <= q.latest; first += SPAN) {
    awaitCopies<0>();
    widenPage(keys + q.warp * PAGE * PITCH);
    syncPeers();
    fetch(values, page + PAGE_VALUES, first);
    page = q.keysAt(a.cache, first + SPAN);
    flash.score([&](int tile, int k) { return loadMatrices(mine + tile * TILE_ROWS * PITCH + k * 16); }, keys);
    awaitCopies<0>();
    widenPage(values + q.warp * PAGE * PITCH);
    syncPeers();
    if (first + SPAN <= q.latest) fetch(keys, page, first + SPAN);
    flash.sumSlices();
#pragma unroll
    for (int tile = 0; tile < TILES; tile++) q.weigh(flash, tile, first);
    flash.mix(values);
  }
  q.finish(flash, queries, a);
}
