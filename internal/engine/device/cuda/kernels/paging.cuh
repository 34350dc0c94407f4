// One step's attention in one cache group, as the kernels see it. paging.go writes
// the same structs. The host defines HEAD_DIM and FP8_CACHE for the files that include this one,
// EXTENDED and CAPPED by the group's layout.Variant, and TWO_WAY.

constexpr int PAGE = 16; // Positions in a block of the KV cache.

// Some of one sequence's attention. For a decoded token, [from, to) is a range
// of its pages; for a prefill, of its new tokens.
//
// A shared task is some pages that several decoded tokens all see. It runs as a prefill whose tokens are
// a range of Paging::merges, and all stand at the last position of those pages, which count from 0.
struct Task {
  int row;   // The sequence's first new token, or -1 in a shared task.
  int start; // That token's position.
  int table; // Where its page 0 would be in Paging::tables. Pages that have left the window aren't there.
  int from, to;
  int part; // Where a decode task leaves its partial result, or -1 if it is the only one.

  // Of each of its tokens' parts, a shared task fills the one that `part` counts to.
  INLINE bool shared() const { return row < 0; }

  // A prefill task has no part, so that field holds how many new tokens its sequence has.
  INLINE int lastPosition() const { return start + part - 1; }
};

// A decoded token whose attention was split over several tasks.
struct Merge {
  int row, firstPart, parts;
};

struct Paging {
  int decodeCount, mergeCount;
  int longCount, prefillCount; // The first prefills are for hopper_prefill_long.cu, and the rest for any other.
  const int *tokenPages;       // Where each of the step's tokens is to be cached.
  const Task *decodes, *prefills;
  const Merge *merges;
  const int *tables; // Each sequence's pages.
};

// An FP8 cache holds each value divided by a scale. Every RUN of a head's elements is interleaved:
// the even bytes are its first half, and the odd bytes its second. In that order, what a matrix
// load gives a lane widens straight into the tensor cores' operands, for keys and values alike.
#if FP8_CACHE
typedef E4M3 Cached;
#else
typedef Narrow Cached;
#endif
constexpr int RUN = 16;

// What one KV head's cached keys and values are to be multiplied by.
struct Scales {
  float key, value;
};

// Like weights, scales may be read before awaitInputs.
INLINE Scales scalesOf(const Scales *layer, int kvHead) { return FP8_CACHE ? layer[kvHead] : Scales{1, 1}; }

// A layer's cache is [pages, kvHeads, keys then values, PAGE, HEAD_DIM].
constexpr int PAGE_VALUES = PAGE * HEAD_DIM;

template <class T> INLINE T *keysOf(T *cache, int page, int kvHeads, int kvHead) {
  return cache + (u64(page) * kvHeads + kvHead) * 2 * PAGE_VALUES;
}
