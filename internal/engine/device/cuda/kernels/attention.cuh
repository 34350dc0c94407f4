// One layer's attention as its kernels are given it, and how it is cut into work items.

// One head's result over one task's pages, before it is divided by its sum. The cache's scales have been applied.
struct alignas(16) Part {
  float out[HEAD_DIM];
  float top, sum;

  // Takes this lane's share of a row, whose denominator is total.
  template <class Rows> INLINE void store(const Rows &flash, int tile, int half, float total, Scales scales) {
    int col = ownSlice() * SLICE + threadIdx.x % 4 * 2;
#pragma unroll
    for (int n = 0; n < SLICE / 8; n++) {
      const float *pair = flash.out[tile][n] + half * 2;
      *reinterpret_cast<float2 *>(out + col + n * 8) = make_float2(pair[0] * scales.value, pair[1] * scales.value);
    }
    if (col == 0) top = flash.top[tile][half] * scales.key, sum = total;
  }
};

// attend.go writes the same struct.
struct Attention {
  Narrow *out;
  const Narrow *qkv;
  const Cached *cache;
  Part *parts;
  int outStride, stride;
  int group, kvHeads; // A group is the query heads that share a KV head.
  int window;
  const Scales *scales;

  // Only EXTENDED kernels read the rest.
  const Narrow *gates; // Where they start in qkv, or null.
  const float *sinks;  // One for each head, or null.
  float sharpness;     // The scores' scale times the root of HEAD_DIM.
  float softCap;       // Times that root too.

  // The scale of the scores goes along with that of the keys. Like weights, these two may be read before awaitInputs.
  INLINE Scales scalesFor(int kvHead) const {
    Scales s = scalesOf(scales, kvHead);
    if (EXTENDED) s.key *= sharpness;
    return s;
  }
  INLINE float sink(int head) const { return EXTENDED && sinks ? sinks[head] : MINUS_INFINITY; }

  INLINE bool gated() const { return EXTENDED && gates; }
  INLINE const Narrow *gatesOf(int row, int head) const { return gates + u64(row) * stride + head * HEAD_DIM; }

  // How many work items a task has, if one takes up to that many heads of a group.
  INLINE int items(int heads) const { return kvHeads * ((group + heads - 1) / heads); }
};

// A work item is one task's work for one KV head, or one run of that if the group is too large.
struct WorkItem {
  int task, kvHead, run;

  INLINE WorkItem(const Attention &a, int heads, int index)
      : task(index / a.items(heads)), kvHead(index % a.kvHeads), run(index % a.items(heads) / a.kvHeads) {}
};
