// Attention for sequences with one new token, which is bound by reading the
// cache. The host cuts long sequences into tasks, so that any batch fills the card.

constexpr int DECODE_HEADS = 16; // The most in one work item.

// A warp's slice of a page's keys and values, in shared memory.
typedef Cached StagedPage[2][PAGE * (FP8_CACHE ? FP8_PITCH : PITCH)];

INLINE int decodeItems(const Paging *paging, const Attention &a) { return paging->decodeCount * a.items(DECODE_HEADS); }

// A warp for each slice does a work item, if there is one of that number, with STAGES pages in flight.
template <int STAGES> INLINE void decodeItem(const Paging *paging, const Attention &a, int number, StagedPage *ring) {
  if (number >= decodeItems(paging, a)) return;
  WorkItem item(a, DECODE_HEADS, number);
  Task task = paging->decodes[item.task];
  int t = threadIdx.x % 4, member = item.run * DECODE_HEADS + threadIdx.x % WARP / 4;
  int head = item.kvHead * a.group + member, col = ownSlice() * SLICE;
  const int *pages = paging->tables + task.table;
  auto pageAt = [&](int index) { return pages[min(index, task.to - 1)]; };
  auto fetch = [&](int index, int page) {
    if (index < task.to) {
      const Cached *keys = keysOf(a.cache, page, a.kvHeads, item.kvHead) + col;
      copyPage<true>(ring[index % STAGES][0], keys, task.start + 1 - index * PAGE);
      copyPage<true>(ring[index % STAGES][1], keys + PAGE_VALUES, task.start + 1 - index * PAGE);
    }
    commitCopies();
  };
  Scales scales = a.scalesFor(item.kvHead);
  float sinks[2] = {member < a.group ? a.sink(head) : 0, member + 8 < a.group ? a.sink(head + 8) : 0};
  int ahead[STAGES];
#pragma unroll
  for (int i = 0; i < STAGES; i++) ahead[i] = pageAt(task.from + i);
  awaitInputs();
#pragma unroll
  for (int i = 0; i < STAGES; i++) fetch(task.from + i, ahead[i]);

  const unsigned *upper =
      reinterpret_cast<const unsigned *>(a.qkv + u64(task.row) * a.stride + head * HEAD_DIM + col) + t;
  const unsigned *lower = upper + 8 * HEAD_DIM / 2;
  uint4 query[SLICE / 16] = {};
#pragma unroll
  for (int k = 0; k < SLICE / 16; k++) {
    if (member < a.group) query[k].x = upper[k * 8], query[k].z = upper[k * 8 + 4];
    if (member + 8 < a.group) query[k].y = lower[k * 8], query[k].w = lower[k * 8 + 4];
  }

  Flash<1, PAGE> flash;
  for (int index = task.from; index < task.to; index++) {
    int next = pageAt(index + STAGES);
    awaitCopies<STAGES - 1>();
    __syncwarp();
    flash.score([&](int, int k) { return query[k]; }, ring[index % STAGES][0]);
    flash.sumSlices();
    flash.cap(0, a.softCap, scales.key);
    flash.mask(0, index * PAGE, a.window, [&](int) { return task.start; });
    flash.soften(0, scales.key);
    flash.mix(ring[index % STAGES][1]);
    __syncwarp();
    fetch(index + STAGES, next);
  }

#pragma unroll
  for (int half = 0; half < 2; half++) {
    float total = flash.total(0, half);
    if (member + half * 8 >= a.group) continue;
    if (task.part < 0) {
      if (EXTENDED) total += sinkWeight(sinks[half], flash.top[0][half] * scales.key);
      if (a.gated()) flash.gate(a.gatesOf(task.row, head + half * 8) + col, 0, half);
      flash.store(a.out + u64(task.row) * a.outStride + (head + half * 8) * HEAD_DIM + col, 0, half, total,
                  scales.value);
      continue;
    }
    a.parts[task.part * a.kvHeads * a.group + head + half * 8].store(flash, 0, half, total, scales);
  }
}
