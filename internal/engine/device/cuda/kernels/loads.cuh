// Ways to move 16 bytes a lane towards the tensor cores.

// Weights are read once a step, so they shouldn't displace anything in L1.
INLINE uint4 loadOnce(const void *from) {
  uint4 v;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
               : "l"(from));
  return v;
}

// Starts to bring the 64 bytes at an address into L2.
INLINE void prefetch(const void *at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

// The start of the next product's weights. The last blocks of a product each bring so many of its bytes into L2 as they
// end, so that memory stays busy between the two kernels.
struct ReadAhead {
  const unsigned char *at;
  int firstBlock, bytes;

  // One thread of a block calls this.
  INLINE void start() const {
#if __CUDA_ARCH__ >= 900
    if (int i = int(blockIdx.x) - firstBlock; bytes && i >= 0)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at + i * bytes), "r"(bytes) : "memory");
#endif
  }
};

// Starts to copy 16 bytes to shared memory, or zeros in their place. What is read only ONCE streams 4% faster.
template <bool ONCE = false> INLINE void copyAsync(void *to, const void *from, bool real) {
  if (ONCE) {
    // The mask changes nothing, but it keeps the whole address in one register. If a part of it is
    // in a uniform register, Hopper's assembler encodes a copy with a cache hint as an illegal instruction.
    unsigned whole = sharedAddress(to) & 0x7ffffff0;
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(whole), "l"(from),
                 "r"(real ? 16 : 0), "l"(evictFirst()));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(to)), "l"(from),
                 "r"(real ? 16 : 0));
  }
}

INLINE void commitCopies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING> INLINE void awaitCopies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Loads four 8 x 8 matrices of narrow values from shared memory. Each lane names one of their rows.
INLINE uint4 loadMatrices(const void *row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(sharedAddress(row)));
  return m;
}

INLINE uint4 loadTransposed(const void *row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(sharedAddress(row)));
  return m;
}
