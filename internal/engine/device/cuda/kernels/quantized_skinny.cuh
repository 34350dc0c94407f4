// A warp's part of a quantized product with up to TOKENS rows of x, at the speed that its weights can be read.

constexpr int WARPS = 8;           // The most in a block.
constexpr int DEPTH = 16 / BITS;   // Tiles in flight for each warp: 4 KiB of its strip.
constexpr int SHARED = 8 / TOKENS; // Tiles whose inputs share the tensor core's eight columns.
static_assert(TOKENS >= 2 && DEPTH % SHARED == 0, "a lane's two columns belong to one tile");

// Lane t has unit t of a line, and unit t + 4 if there is one: four runs of eight columns in all.
constexpr int LANE_UNITS = UNITS / 4;

// Gives the column where one of those runs begins for lane 0. Lane t's is t units further on.
INLINE constexpr int columnOf(int eight) { return eight / PAIRS * 4 * UNIT_COLS + eight % PAIRS * 8; }

// A strip's scales and zero points wait in shared memory, since registers are short. A lane copies 16 bytes of them.
constexpr int FACTOR_PIECES = GROUPS * (SCALE_BYTES + ZEROS);
__shared__ uint4 stagedFactors[WARPS][DEPTH][GROUP ? FACTOR_PIECES : 1];

INLINE int factorPieceAt(int strip, int piece) {
  if (piece >= GROUPS * SCALE_BYTES) return ZEROS_AT + (piece - GROUPS * SCALE_BYTES) * TILE_ROWS + strip;
  return SCALES_AT + (piece / SCALE_BYTES * TILE_ROWS + strip) * SCALE_BYTES + piece % SCALE_BYTES * 16;
}

// Stops the compiler from working a value out again at each use, which takes more registers than it saves.
INLINE unsigned opaque(unsigned x) {
  asm volatile("" : "+r"(x));
  return x;
}

INLINE int warpIndex() { return __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0); }

// Takes some tiles of strip blockIdx.x: the first, and each that is a stride further on. As in linear.cu, each lane
// feeds the tensor core its own units straight from memory, and the first are requested before the inputs are needed.
//
// With few tokens, the product's spare columns hold the inputs of the next tiles. So a lane keeps
// one tile's inputs, not DEPTH of them, and only the columns of the current tile count.
struct StripReader {
  int warp, first, stride, tiles;
  int lane = threadIdx.x % WARP, g = lane / 4, t = lane % 4;
  const unsigned char *next;
  unsigned unitsAt[LANE_UNITS], pieceAt;
  uint4 units[DEPTH][LANE_UNITS][2];

  INLINE StripReader(const Product &p, int warp, int first, int stride)
      : warp(warp), first(first), stride(stride), tiles(p.tiles), next(p.tile(blockIdx.x / 4, first)) {
    int strip = blockIdx.x % 4 * STRIP;
    pieceAt = opaque(factorPieceAt(p.blockScales ? 0 : strip, lane));
#pragma unroll
    for (int i = 0; i < LANE_UNITS; i++) unitsAt[i] = opaque(unitAt(strip + g, i * 4 + t));
#pragma unroll
    for (int slot = 0; slot < DEPTH; slot++) request(slot, first + slot * stride);
  }

  INLINE void request(int slot, int index) {
    const unsigned char *tile = next + slot * stride * TILE_BYTES;
#pragma unroll
    for (int i = 0; i < 2 * LANE_UNITS; i++)
      if (index < tiles) units[slot][i / 2][i % 2] = loadOnce(tile + unitsAt[i / 2] + unitAt(i % 2 * 8, 0));
    if (index < tiles && lane < FACTOR_PIECES) copyAsync(stagedFactors[warp][slot] + lane, tile + pieceAt, true);
    if (GROUP) commitCopies();
  }

  // Has L2 fetch the second DEPTH tiles, which keeps memory busy while the first wait for their inputs.
  INLINE void prefetchSecond() const {
    constexpr int STRIP_BYTES = STRIP * UNITS * 16;
#pragma unroll 1
    for (int i = DEPTH * stride; i < min(2 * DEPTH * stride, tiles - first); i += stride) {
      const unsigned char *tile = next + i * TILE_BYTES;
      if (lane * 64 < STRIP_BYTES) prefetch(tile + blockIdx.x % 4 * STRIP_BYTES + lane * 64);
      if (lane < FACTOR_PIECES) prefetch(tile + pieceAt);
    }
  }

  // Adds the tiles' products with some rows of x to c, which is laid out as multiplyAdd's. See acrossColumns.
  INLINE void multiply(float (&c)[4], const unsigned char *x, int inputBytes, int rows) {
    int inputAt = opaque(g % TOKENS * inputBytes + 2 * (g / TOKENS * stride * TILE_COLS + t * UNIT_COLS));
    int inputEnd = opaque(g % TOKENS < rows ? (g % TOKENS + 1) * inputBytes : 0);
    uint4 inputs[4];
    for (; first < tiles; first += DEPTH * stride) {
      next += DEPTH * stride * TILE_BYTES;
#pragma unroll
      for (int slot = 0; slot < DEPTH; slot++) {
        int index = first + slot * stride;
        if (index >= tiles) break;
#pragma unroll
        for (int eight = 0; eight < 4 && slot % SHARED == 0; eight++) {
          int unit = inputAt + 2 * (index * TILE_COLS + columnOf(eight / PAIRS * PAIRS));
          inputs[eight] = unit < inputEnd ? reinterpret_cast<const uint4 *>(x + unit)[eight % PAIRS] : uint4{};
        }
        multiplyTile(c, slot, inputs);
        request(slot, index + DEPTH * stride);
      }
    }
  }

  INLINE void multiplyTile(float (&c)[4], int slot, const uint4 (&inputs)[4]) const {
    if (GROUP) awaitCopies<DEPTH - 1>(), __syncwarp();
    auto factorsOf = [&](int eight) {
      return Factors::load<STRIP>(stagedFactors[warp][slot], groupOf(t * UNIT_COLS) + groupOf(columnOf(eight)), 2 * g);
    };

    // A scale that the whole tile shares is applied to its sums, which is cheaper than to its weights.
    constexpr bool SCALED = GROUP < TILE_COLS;
    float sums[4] = {};
#pragma unroll
    for (int eight = 0; eight < 4; eight++) {
      Decoder<SCALED> upper(factorsOf(eight), 0), lower(factorsOf(eight), 1);
      uint4 a = units[slot][eight / PAIRS][0], b = units[slot][eight / PAIRS][1], in = inputs[eight];
      int i = eight % PAIRS;
      multiplyAdd(sums, make_uint4(upper(a.x, i), lower(b.x, i), upper(a.y, i), lower(b.y, i)), in.x, in.y);
      multiplyAdd(sums, make_uint4(upper(a.z, i), lower(b.z, i), upper(a.w, i), lower(b.w, i)), in.z, in.w);
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
      if (2 * t / TOKENS == slot % SHARED) c[i] += sums[i] * (SCALED ? 1 : factorsOf(0).scale(i / 2));
    if (GROUP) __syncwarp();
  }
};

// Adds up a token's sums for a lane's two rows, which lie in SHARED of the product's columns.
INLINE float2 acrossColumns(float2 y) {
#pragma unroll
  for (int distance = TOKENS / 2; distance < 4; distance *= 2)
    y.x += __shfl_xor_sync(ALL_LANES, y.x, distance), y.y += __shfl_xor_sync(ALL_LANES, y.y, distance);
  return y;
}
