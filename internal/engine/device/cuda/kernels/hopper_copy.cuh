// Hopper's copy engine, which fills shared memory in the background, and the barriers that say when it has.

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// An mbarrier. Its phase flips when all have arrived and the bytes it expects have landed.
struct Barrier {
  u64 state;

  INLINE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(sharedAddress(this)), "r"(arrivals));
  }

  INLINE void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(sharedAddress(this)), "r"(bytes) : "memory");
  }

  INLINE void arrive() { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(sharedAddress(this)) : "memory"); }

  // Arrives at this barrier's twin in a block of the cluster.
  INLINE void arriveIn(int block) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::
            "r"(sharedAddress(this)),
        "r"(block)
        : "memory");
  }

  INLINE void await(int phase) {
    for (int done = 0; !done;)
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                   : "=r"(done)
                   : "r"(sharedAddress(this)), "r"(phase)
                   : "memory");
  }
};

// A warp's place in a ring of so many stages.
template <int LENGTH> struct Turn {
  int stage, phase;

  INLINE void advance() {
    if (++stage == LENGTH) stage = 0, phase ^= 1;
  }
};

// Shows barriers that were just initialized to the copy engine, and to the rest of the cluster.
INLINE void publishBarriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

INLINE void prefetchMap(const TensorMap &map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory"); }

// Starts to copy weights. Every block that wants them does so at about the same time, so they needn't stay in L2.
INLINE void fetchWeights(void *to, const void *from, int bytes, Barrier &filled) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(sharedAddress(to)),
      "l"(from), "r"(bytes), "r"(sharedAddress(&filled)), "l"(evictFirst())
      : "memory");
}

#define COPY_BOX "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"

INLINE void fetch(void *to, const TensorMap &from, int row, int col, Barrier &filled) {
  asm volatile(COPY_BOX " [%0], [%1, {%2, %3}], [%4];" ::"r"(sharedAddress(to)), "l"(&from), "r"(col), "r"(row),
               "r"(sharedAddress(&filled))
               : "memory");
}

INLINE void fetchWeights(void *to, const TensorMap &from, int row, int col, Barrier &filled) {
  asm volatile(COPY_BOX ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(sharedAddress(to)), "l"(&from),
               "r"(col), "r"(row), "r"(sharedAddress(&filled)), "l"(evictFirst())
               : "memory");
}

INLINE void fetchForBoth(void *to, const TensorMap &from, int row, int col, Barrier &filled) {
  asm volatile(COPY_BOX ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(sharedAddress(to)), "l"(&from),
               "r"(col), "r"(row), "r"(sharedAddress(&filled)), "h"(Narrow(3))
               : "memory");
}
