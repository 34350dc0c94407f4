// What every kernel uses. NVRTC has no headers, so the 16-bit types are inline PTX.
//
// The host defines BFLOAT16 as 0 or 1. Rows of every matrix and
// buffer are padded with zeros to a multiple of 64 values, and kernels keep the
// padding zero, so no load needs a bounds check finer than that.

typedef unsigned short Narrow; // The bits of a bfloat16 or a float16.
typedef unsigned long long u64;

#define KERNEL extern "C" __global__
#define INLINE __device__ __forceinline__
#define MINUS_INFINITY __int_as_float(0xff800000)

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

// From Hopper on, a kernel may start while the one ahead of it still runs.
// Until awaitInputs it reads only weights, the step's input and a Delta layer's states, and writes nothing.
// At least one block of every kernel calls it, which keeps the order transitive.
INLINE void awaitInputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A kernel that needs nothing from the one ahead may run beside it, provided that that one awaits its own inputs before
// it releases. It begins with goBeside, whose fence drops any stale copy of those inputs from L1, and ends with rejoin.
INLINE void goBeside() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
INLINE void rejoin() {
  if (blockIdx.x == 0) awaitInputs();
}

// Lets the next kernel start, once every block of this one has said so.
INLINE void releaseNext() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if BFLOAT16
#define NARROW_PTX "bf16"
INLINE float widen(Narrow x) { return __uint_as_float(unsigned(x) << 16); }
#else
#define NARROW_PTX "f16"
INLINE float widen(Narrow x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
  return wide;
}
#endif

INLINE unsigned narrowPair(float low, float high) {
  unsigned pair;
  asm("cvt.rn." NARROW_PTX "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE Narrow narrow(float x) { return Narrow(narrowPair(x, 0)); }

// Eight neighbouring values: one 16-byte access when narrow, two when wide.
struct Eight {
  float at[8];

  INLINE Eight() : at{} {}

  INLINE explicit Eight(const Narrow *from) : Eight(*reinterpret_cast<const uint4 *>(from)) {}

  INLINE explicit Eight(uint4 v) {
    unsigned pairs[] = {v.x, v.y, v.z, v.w};
#pragma unroll
    for (int i = 0; i < 8; i++) at[i] = widen(Narrow(pairs[i / 2] >> i % 2 * 16));
  }

  INLINE explicit Eight(const float *from) {
    float4 a = reinterpret_cast<const float4 *>(from)[0], b = reinterpret_cast<const float4 *>(from)[1];
    at[0] = a.x, at[1] = a.y, at[2] = a.z, at[3] = a.w;
    at[4] = b.x, at[5] = b.y, at[6] = b.z, at[7] = b.w;
  }

  INLINE void store(Narrow *to) const {
    *reinterpret_cast<uint4 *>(to) = make_uint4(narrowPair(at[0], at[1]), narrowPair(at[2], at[3]),
                                                narrowPair(at[4], at[5]), narrowPair(at[6], at[7]));
  }

  INLINE void store(float *to) const {
    reinterpret_cast<float4 *>(to)[0] = make_float4(at[0], at[1], at[2], at[3]);
    reinterpret_cast<float4 *>(to)[1] = make_float4(at[4], at[5], at[6], at[7]);
  }

  INLINE void scale(float factor, const Eight &weights) {
#pragma unroll
    for (int i = 0; i < 8; i++) at[i] *= factor * weights.at[i];
  }

  INLINE void addScaled(float factor, const Eight &other) {
#pragma unroll
    for (int i = 0; i < 8; i++) at[i] = fmaf(factor, other.at[i], at[i]);
  }

  INLINE void operator+=(const Eight &other) {
#pragma unroll
    for (int i = 0; i < 8; i++) at[i] += other.at[i];
  }
};

struct Plus {
  template <class T> INLINE T operator()(T a, T b) const { return a + b; }
};
struct Greatest {
  template <class T> INLINE T operator()(T a, T b) const { return a > b ? a : b; }
};

// Combines x over each run of LANES lanes, all of which get the result.
template <int LANES = WARP, class T, class Op> INLINE T acrossLanes(T x, Op op) {
#pragma unroll
  for (int distance = LANES / 2; distance > 0; distance /= 2) x = op(x, __shfl_xor_sync(ALL_LANES, x, distance));
  return x;
}

// Combines x over the block, in a fixed order. Every thread gets the result.
template <class T, class Op> INLINE T acrossBlock(T x, T identity, Op op) {
  __shared__ T warps[WARP];
  int lane = threadIdx.x % WARP;
  x = acrossLanes(x, op);
  __syncthreads(); // An earlier call may still be reading.
  if (lane == 0) warps[threadIdx.x / WARP] = x;
  __syncthreads();
  return acrossLanes(lane < blockDim.x / WARP ? warps[lane] : identity, op);
}

// c[16, 8] += a[16, 16] * b[16, 8] on the tensor cores. With g = lane / 4 and
// t = lane % 4, a lane holds rows g and g + 8 of c, at columns 2t and 2t + 1.
INLINE void multiplyAdd(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32." NARROW_PTX "." NARROW_PTX ".f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

INLINE unsigned sharedAddress(const void *p) { return unsigned(__cvta_generic_to_shared(p)); }

// The cache policy for what is read only once. It is the first to leave L2, which spares the rest.
INLINE u64 evictFirst() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

INLINE float fastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

constexpr float LOG2_E = 1.4426950408889634f;

INLINE float sigmoid(float x) { return __fdividef(1, 1 + fastExp2(-LOG2_E * x)); }
