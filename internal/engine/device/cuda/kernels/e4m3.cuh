// Conversions to and from FP8, on cards with or without instructions for them.

typedef unsigned char E4M3; // A sign, four bits of exponent and three of mantissa. There is no infinity.

constexpr float MAX_E4M3 = 448;

// Rounds four values to the nearest E4M3, with a in the low byte. What is out of range becomes the greatest.
INLINE unsigned toE4M3(float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 890
  unsigned short low, high;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(low) : "f"(b), "f"(a));
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(high) : "f"(d), "f"(c));
  return unsigned(high) << 16 | low;
#else
  auto one = [](float x) -> unsigned {
    float size = fminf(fabsf(x), MAX_E4M3);
    unsigned bits = __float_as_uint(size);
    unsigned normal = ((bits + 0x7ffff + (bits >> 20 & 1)) >> 20) - (127 - 7) * 8;
    // The last bit of a float this large is E4M3's least step, so the addition rounds.
    unsigned subnormal = __float_as_uint(size + 0x1p14f) & 0xf;
    return x != x ? 0x7f : (__float_as_uint(x) >> 24 & 0x80) | (size < 0x1p-6f ? subnormal : normal);
  };
  return one(a) | one(b) << 8 | one(c) << 16 | one(d) << 24;
#endif
}

INLINE float greatestSize(float greatest, const Eight &x) {
#pragma unroll
  for (int i = 0; i < 8; i++) greatest = fmaxf(greatest, fabsf(x.at[i]));
  return greatest;
}

// Gives the scale of a row whose greatest size is to become E4M3's. A row of zeros needs one too.
INLINE float scaleFor(float greatest) { return fmaxf(greatest, 1e-20f) / MAX_E4M3; }

// Caches and inputs keep FP8 in runs of 16 whose halves are interleaved, which is the order that tensor cores want.
// Two neighbouring lanes hold a run, and this gives each its half of the bytes of x * factor. Every lane must ask.
INLINE uint2 toInterleaved(const Eight &x, float factor) {
  auto four = [&](const float *at) { return toE4M3(at[0] * factor, at[1] * factor, at[2] * factor, at[3] * factor); };
  unsigned low = four(x.at), high = four(x.at + 4);
  bool second = threadIdx.x % 2;
  unsigned other = __shfl_xor_sync(ALL_LANES, second ? low : high, 1);
  unsigned even = second ? other : low, odd = second ? high : other;
  return make_uint2(__byte_perm(even, odd, 0x5140), __byte_perm(even, odd, 0x7362));
}

// Widens bytes 1 and 3 of a word to a pair of narrow values, exactly, except that a NaN becomes 480.
// The bits move to their places, and a product makes up for the wider exponent's greater bias.
INLINE unsigned widenOddBytes(unsigned four) {
  constexpr int SHIFT = BFLOAT16 ? 4 : 1;
  constexpr unsigned REBIAS = BFLOAT16 ? 0x7b807b80 : 0x5c005c00; // Pairs of 2^120, or of 2^8.
  constexpr unsigned SIGNS = 0x80008000;                          // Also a pair of -0, which adds nothing.
  unsigned pair = (four & SIGNS) | (four >> SHIFT & 0x7f007f00 >> SHIFT);
  asm("fma.rn." NARROW_PTX "x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(REBIAS), "r"(SIGNS));
  return pair;
}

// Widens bytes 0 and 2 likewise.
INLINE unsigned widenEvenBytes(unsigned four) { return widenOddBytes(four << 8); }
