// How a quantized matrix is stored, and how its values become narrow ones. The host
// defines VALUES, GROUP, SCALES and ZEROS, which are the fields of an arch.Format.
//
// It also defines EXPERTS, for a stack of matrices whose rows of x are in runs. A stack is stored as one tall
// matrix. Its values may be narrow already, since cuBLAS can't multiply by experts that only the card has chosen.
//
// The matrix is panels of 64 rows, and a panel is tiles of 128 columns, one after another.
// A tile is its values, then its scales, then its zero points, so one copy fetches all that it needs.
//
// Weights are the left side of a tensor-core product, and tokens its columns, so few tokens waste little.
// A warp takes a strip of 16 rows. Lane 4g + t has rows 2g and 2g + 1, which are neighbouring
// outputs, or a gate and its up projection. They are stored as the strip's lines g and g + 8.
//
// A line is units of 16 bytes. Word t of a unit has columns 2t and 2t + 1 of each eight, as lane t needs
// them: the first of each pair in its low half, and the second at the same place in its high half.

enum Encoding { PLAIN, FLOAT32, FP8, E8M0, FP4, UINT8, UINT4 }; // As arch.Encoding.

constexpr int BITS = VALUES == PLAIN ? 16 : VALUES == FP4 || VALUES == UINT4 ? 4 : 8;
constexpr int PAIRS = 16 / BITS; // In a word.
constexpr int UNIT_COLS = 8 * PAIRS;

constexpr int TILE_ROWS = 64, TILE_COLS = 128, STRIP = 16;
constexpr int UNITS = TILE_COLS / UNIT_COLS;          // In a line.
constexpr int GROUPS = GROUP ? TILE_COLS / GROUP : 0; // In a line.
constexpr int SCALE_BYTES = SCALES == FLOAT32 ? 4 : SCALES == PLAIN ? 2 : 1;

// Scales and zero points are [GROUPS, TILE_ROWS], in the matrix's own order of rows.
constexpr int SCALES_AT = TILE_ROWS * UNITS * 16;
constexpr int ZEROS_AT = SCALES_AT + GROUPS * TILE_ROWS * SCALE_BYTES;
constexpr int TILE_BYTES = ZEROS_AT + ZEROS * GROUPS * TILE_ROWS;

// Where a unit lies in its tile. Exchanging units spreads eight lines over all the banks
// of shared memory. For lines of 128 bytes, it is the order that Hopper's tensor cores read.
INLINE unsigned unitAt(unsigned line, unsigned unit) {
  return (line * UNITS + (unit ^ line % 8 / (UNITS < 8 ? 2 : 1))) * 16;
}

// Gives the group that holds a column of a tile.
INLINE constexpr int groupOf(int col) { return col * GROUPS / TILE_COLS; }

INLINE constexpr unsigned twice(unsigned half) { return half * 0x10001; }

// (x & mask) | rest, in one instruction.
INLINE unsigned blend(unsigned x, unsigned mask, unsigned rest) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(x) : "r"(mask), "r"(rest));
  return x;
}

constexpr int FRACTION_BITS = BFLOAT16 ? 7 : 10, EXPONENT_BIAS = BFLOAT16 ? 127 : 15; // Of a narrow value.

INLINE constexpr unsigned powerOfTwo(int exponent) { return twice((EXPONENT_BIAS + exponent) << FRACTION_BITS); }

// Arithmetic on pairs of narrow values. Ampere has only this one instruction for bfloat16.
INLINE unsigned fmaPair(unsigned a, unsigned b, unsigned c) {
  asm("fma.rn." NARROW_PTX "x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
INLINE unsigned addPair(unsigned a, unsigned b) { return fmaPair(a, powerOfTwo(0), b); }
INLINE unsigned multiplyPair(unsigned a, unsigned b) { return fmaPair(a, b, twice(0x8000)); }

// The scales and zero points of a lane's two rows in one group, as they are stored.
struct Factors {
  unsigned scales[2], zeros;

  // Reads from the scales of ROWS rows, which their zero points follow.
  template <int ROWS> static INLINE Factors load(const void *from, int group, int row) {
    const unsigned char *bytes = static_cast<const unsigned char *>(from);
    unsigned at = group * ROWS + row;
    const void *scales = bytes + at * SCALE_BYTES;
    Factors f = {};
    if (GROUP && SCALE_BYTES == 4) {
      uint2 both = *static_cast<const uint2 *>(scales);
      f.scales[0] = both.x, f.scales[1] = both.y;
    } else if (GROUP) {
      f.scales[0] =
          SCALE_BYTES == 2 ? *static_cast<const unsigned *>(scales) : *static_cast<const unsigned short *>(scales);
    }
    if (ZEROS) f.zeros = *reinterpret_cast<const unsigned short *>(bytes + GROUPS * ROWS * SCALE_BYTES + at);
    return f;
  }

  INLINE float scale(int half) const {
    unsigned byte = scales[0] >> 8 * half & 0xff;
    switch (GROUP ? SCALES : -1) {
    case PLAIN: return widen(Narrow(scales[0] >> 16 * half));
    case FLOAT32: return __uint_as_float(scales[half]);
    case FP8: return __uint_as_float((byte & 0x80) << 24 | (byte & 0x7f) << 20) * 0x1p120f;
    case E8M0: return __uint_as_float(byte << 23);
    }
    return 1;
  }

  INLINE int zero(int half) const { return ZEROS ? zeros >> 8 * half & 0xff : 1 << (BITS - 1); }
};

// A float's bits are moved to where a narrow value has them, which leaves it 2^REBIAS times too small.
constexpr int EXPONENT_BITS = VALUES == FP8 ? 4 : 2, REBIAS = EXPONENT_BIAS + 1 - (1 << (EXPONENT_BITS - 1));

// A group's scale makes up for this much of that, which saves a product for each pair, and Outputs makes up for the
// rest. FP8's scales must then be below 2^8, and FP4's below 2^28. Beside FP4's, float16 has no range to spare.
constexpr int FOLDABLE = VALUES == FP8 && GROUP ? REBIAS : VALUES == FP4 && BFLOAT16 ? 100 : 0;

INLINE float widePowerOfTwo(int exponent) { return __int_as_float((127 + exponent) << 23); }

// Turns one row's words into pairs of narrow values, within one group. They are exact, unless they are SCALED.
// An integer is put in the fraction of 2^FRACTION_BITS, whose last bit is worth 1, and that number is then subtracted.
template <bool SCALED> struct Decoder {
  static constexpr unsigned BASE = powerOfTwo(FRACTION_BITS);
  static constexpr bool TOO_LONG = VALUES == UINT8 && BFLOAT16; // The top bit doesn't fit the fraction.
  static constexpr int FOLDED = SCALED ? FOLDABLE : 0;

  unsigned offset, scale;

  INLINE Decoder(const Factors &factors, int half) {
    float zero = factors.zero(half), wide = factors.scale(half) * widePowerOfTwo(FOLDED);
    offset = TOO_LONG ? narrowPair(-zero, -zero) : (twice(0x8000) | BASE) + twice(factors.zero(half));
    scale = SCALES == PLAIN ? __byte_perm(factors.scales[0], 0, half ? 0x3232 : 0x1010) : narrowPair(wide, wide);
  }

  INLINE unsigned operator()(unsigned word, int pair) const {
    unsigned x = word >> pair * BITS;
    if constexpr (VALUES == PLAIN) {
      return word;
    } else if (TOO_LONG) { // The top bit makes 128 into 256.
      unsigned top = addPair(blend(x, twice(0x80), BASE), twice(0x8000) | powerOfTwo(8));
      x = addPair(addPair(blend(x, twice(0x7f), BASE), top), offset);
    } else if (VALUES == UINT4 || VALUES == UINT8) {
      x = addPair(blend(x, twice((1 << BITS) - 1), BASE), offset);
    } else {
      constexpr int GAP = 15 - FRACTION_BITS - EXPONENT_BITS;
      int shift = 16 - (pair + 1) * BITS;
      x = blend(shift >= GAP ? word << (shift - GAP) : word >> (GAP - shift),
                twice(((1 << (BITS - 1)) - 1) << max(16 - BITS - GAP, 0)), word << shift & twice(0x8000));
      if (!FOLDED) x = multiplyPair(x, powerOfTwo(REBIAS));
    }
    return SCALED && GROUP ? multiplyPair(x, scale) : x;
  }
};

enum Writing { NARROW, WIDE, ADD_TO_WIDE };

// One product, x * weights^T, with what follows it. quantized.go writes the same struct.
struct Product {
  void *out;
  const unsigned char *x, *weights;
  const float *rowScales, *inputScales; // Each is null if there are none.
  const Narrow *bias;                   // Null if there is none.
  float4 *partials;
  unsigned *arrivals;
  const Runs *runs; // Only with EXPERTS.
  ReadAhead readAhead;
  int extent, stride; // Of out.
  Writing writing;
  int inputBytes;    // From one row of x to the next.
  int panels, tiles; // The matrix's size.
  int up;            // If out joins each gate with its up projection, where the latter's bias begins. Otherwise 0.
  int upScales;      // If the matrix is gated, joined or not, where the up projection's row scales begin. Otherwise 0.
  int activation;
  int splits;         // How many blocks share out each panel's tiles.
  int partRows;       // If not 0, the splits aren't joined: each writes its own sums, so many rows below the last's.
  int blockScales;    // Whether all of a tile's strips have the same scales, so that memory need give only the first's.
  float limit, alpha; // An arch.Clamp. Only with EXPERTS.

  // Gives the product with one of a stack's matrices.
  INLINE Product ofExpert(int expert) const {
    Product p = *this;
    p.weights = tile(expert * panels, 0);
    if (rowScales) p.rowScales += expert * panels * TILE_ROWS;
    if (bias) p.bias += expert * panels * TILE_ROWS;
    return p;
  }

  INLINE bool clamps() const { return EXPERTS && limit; }

  INLINE const unsigned char *tile(int panel, int index) const {
    return weights + (u64(panel) * tiles + index) * TILE_BYTES;
  }
};

// Has L2 do the addition, so that nothing waits for the old values. Each gets only one, so the order can't vary.
INLINE void addTo(float *out, float2 y) {
#if __CUDA_ARCH__ >= 900
  asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(out), "f"(y.x), "f"(y.y) : "memory");
#else
  atomicAdd(out, y.x), atomicAdd(out + 1, y.y);
#endif
}

// Turns the sums of a lane's two rows into outputs.
struct Outputs {
  int col;
  float2 scales, biases;

  Outputs() = default;

  INLINE Outputs(const Product &p, int row) : col(p.up ? row / 2 : row), scales{1, 1}, biases{0, 0} {
    int other = col + (p.up ? p.up : 1);
    const float *own = p.rowScales + (p.upScales ? row / 2 : row);
    if (p.rowScales) scales = make_float2(own[0], own[p.upScales ? p.upScales : 1]);
    if (FOLDABLE) scales.x *= widePowerOfTwo(REBIAS - FOLDABLE), scales.y *= widePowerOfTwo(REBIAS - FOLDABLE);
    if (p.bias) biases = make_float2(widen(p.bias[col]), widen(p.bias[other]));
  }

  INLINE float2 finish(float first, float second) const {
    return make_float2(fmaf(first, scales.x, biases.x), fmaf(second, scales.y, biases.y));
  }

  INLINE void store(const Product &p, int token, float first, float second) const {
    float2 y = finish(first, second);
    u64 at = u64(token) * p.stride + col;
    Narrow *out = static_cast<Narrow *>(p.out) + at;
    if (p.writing == ADD_TO_WIDE)
      addTo(static_cast<float *>(p.out) + at, y);
    else if (p.writing == WIDE)
      *reinterpret_cast<float2 *>(static_cast<float *>(p.out) + at) = y;
    else if (p.clamps())
      *out = narrow(clampedSwiGLU(y.x, y.y, p.limit, p.alpha));
    else if (p.up)
      *out = narrow(activate(y.x, p.activation) * y.y);
    else
      *reinterpret_cast<unsigned *>(out) = narrowPair(activate(y.x, p.activation), activate(y.y, p.activation));
  }
};
