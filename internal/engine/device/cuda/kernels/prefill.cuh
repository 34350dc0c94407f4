// Attention for sequences with several new tokens, which is bound by arithmetic.
// This is the part that doesn't depend on how a card multiplies.

#ifdef LONG_PREFILL
constexpr int WARPS = 8, TILES = 1;
#else
constexpr int WARPS = 4, TILES = SLICE <= 128 ? 2 : 1; // As many as the registers hold.
#endif
constexpr int PEERS = WARPS / SLICES; // The warps that have the same slice, and so share keys and values.
constexpr int SPAN = PEERS * PAGE;    // Each of them fetches one page of a span.
constexpr int TILE_ROWS = PEERS * 16;
constexpr int ROWS = TILES * TILE_ROWS;

INLINE void syncPeers() { PEERS > 1 ? __syncthreads() : __syncwarp(); }

// Decoding is bound by memory, so it runs in the shadow of prefill: the step's
// decode work items, one to a peer, go to blocks that are spread evenly among the others.
// Such a block does them here and gets -1, as does one that a graph has to spare. Any other gets the number of
// its prefill work item.
INLINE int decodeOrPick(const Paging *paging, const Attention &a, void *shared) {
  // They go where the queries and a span would be. attend_kernels.go makes sure of the room.
  constexpr int STAGES = TILES * sizeof(Narrow) / sizeof(Cached);
  u64 decoders = (decodeItems(paging, a) + PEERS - 1) / PEERS;
  unsigned blocks = decoders + paging->prefillCount * a.items(ROWS);
  if (blockIdx.x >= blocks) return -1;
  int before = blockIdx.x * decoders / blocks, warp = threadIdx.x / WARP;
  if ((blockIdx.x + 1) * decoders / blocks == before) return paging->longCount * a.items(ROWS) + blockIdx.x - before;
  decodeItem<STAGES>(paging, a, before * PEERS + warp / SLICES, static_cast<StagedPage *>(shared) + warp * STAGES);
  return -1;
}

// One block's work: up to ROWS query rows of one task, for one KV head.
struct Queries {
  const Paging *paging;
  Task task; // In tokens, as the ranks of a card may differ in their groups.
  const int *pages;
  int group, kvHeads, kvHead, window;
  int from, to;         // Query rows.
  int earliest, latest; // Their positions. With TWO_WAY, every row sees as far as the sequence's last does.
  Scales scales;
  float softCap;
  int warp = threadIdx.x / WARP / SLICES, lane = threadIdx.x % WARP; // The warp is counted among its peers.
  int col = ownSlice() * SLICE;

  INLINE Queries(const Paging *paging, const Attention &a, WorkItem item)
      : paging(paging), task(paging->prefills[item.task]), pages(paging->tables + task.table), group(a.group),
        kvHeads(a.kvHeads), kvHead(item.kvHead), window(a.window), from(task.from * group + item.run * ROWS),
        to(min(task.to * group, from + ROWS)), earliest(positionOf(from)), latest(positionOf(to - 1)),
        scales(a.scalesFor(kvHead)), softCap(a.softCap) {}

  INLINE int positionOf(int row) const {
    return task.shared() ? task.start : TWO_WAY ? task.lastPosition() : task.start + row / group;
  }

  // Which of the step's tokens a row belongs to.
  INLINE int tokenOf(int row) const { return task.shared() ? paging->merges[row / group].row : task.row + row / group; }

  // The first position that any of the rows sees. Spans start at fixed positions, whatever the chunk.
  INLINE int oldest() const { return max(0, earliest - window + 1); }
  INLINE int firstSpan() const { return oldest() / SPAN * SPAN; }

  // The keys of the page that begins at a position, and how many of them to read. A page that
  // has left the window may be another sequence's by now, so none of it is read.
  INLINE const Cached *pageKeys(const Cached *cache, int position) const {
    return keysOf(cache, pages[min(max(position, oldest()), latest) / PAGE], kvHeads, kvHead) + col;
  }
  INLINE int pageRows(int position) const { return position + PAGE <= oldest() ? 0 : latest + 1 - position; }

  // The same for this warp's page of a span.
  INLINE const Cached *keysAt(const Cached *cache, int first) const { return pageKeys(cache, first + warp * PAGE); }
  INLINE int rowsAt(int first) const { return pageRows(first + warp * PAGE); }

  // Calls visit(row, piece, offset in a buffer, whether it exists) for each 16 bytes of this warp's rows.
  template <class Visit> INLINE void eachPiece(int stride, Visit visit) const {
#pragma unroll 4
    for (int i = lane; i < TILES * 16 * PIECES; i += WARP) {
      int row = i / (16 * PIECES) * TILE_ROWS + warp * 16 + i / PIECES % 16, real = min(from + row, to - 1);
      u64 head = u64(tokenOf(real)) * stride + (kvHead * group + real % group) * HEAD_DIM;
      visit(row, i % PIECES, head + col + i % PIECES * 8, from + row < to);
    }
  }

  // Which row a lane holds.
  INLINE int rowOf(int tile, int half) const { return tile * TILE_ROWS + warp * 16 + half * 8 + lane / 4; }

  // Caps a tile's scores, and hides those that its rows don't see. Only the spans at either end have any.
  INLINE void restrict(Flash<TILES, SPAN> &flash, int tile, int first) const {
    flash.cap(tile, softCap, scales.key);
    if (first + SPAN - 1 > earliest || latest - first >= window)
      flash.mask(tile, first, window, [&](int half) { return positionOf(min(from + rowOf(tile, half), to - 1)); });
  }

  // Turns a tile's scores into weights.
  INLINE void weigh(Flash<TILES, SPAN> &flash, int tile, int first) const {
    restrict(flash, tile, first);
    flash.soften(tile, scales.key);
  }

  // Leaves a shared task's results for merge.
  INLINE void leaveParts(const Flash<TILES, SPAN> &flash, Part *parts) const {
#pragma unroll
    for (int i = 0; i < TILES * 2; i++) {
      int tile = i / 2, half = i % 2, row = from + rowOf(tile, half);
      float total = flash.total(tile, half);
      if (row >= to) continue;
      int part = paging->merges[row / group].firstPart + task.part;
      parts[(part * kvHeads + kvHead) * group + row % group].store(flash, tile, half, total, scales);
    }
  }

  // Writes the output by way of ROWS padded rows of shared memory, so that it leaves in whole lines.
  INLINE void finish(Flash<TILES, SPAN> &flash, Narrow *staging, const Attention &a) const {
    if (task.shared()) return leaveParts(flash, a.parts);
#pragma unroll
    for (int i = 0; i < TILES * 2; i++) {
      int tile = i / 2, half = i % 2, real = min(from + rowOf(tile, half), to - 1);
      int head = kvHead * group + real % group;
      Narrow *staged = staging + rowOf(tile, half) * PITCH;
      float total = flash.total(tile, half);
      if (EXTENDED) total += sinkWeight(a.sink(head), flash.top[tile][half] * scales.key);
      if (a.gated()) flash.gate(a.gatesOf(task.row + real / group, head) + col, tile, half);
      flash.store(staged, tile, half, total, scales.value);
    }
    __syncwarp();
    eachPiece(a.outStride, [&](int row, int piece, u64 at, bool real) {
      if (real) *reinterpret_cast<uint4 *>(a.out + at) = *reinterpret_cast<uint4 *>(staging + Padded()(row, piece));
    });
  }
};
