// The delta rule for a tile of tokens at once, as products on the tensor cores: the UT transform.
//
// Let S be a head's matrix before a tile, and kept[j] the share of it that the decay leaves at token j. Then
// r[j] = v[j] - kept[j]·k[j]ᵀS is what S fails to recall of token j's value, and all that the tile does is linear in r:
//
//     output[i] = kept[i]·q[i]ᵀS + Σj reads[j][i]·r[j]
//     S        <- kept[last]·S + Σi k[i] ⊗ Σj writes[j][i]·r[j]
//
// reads and writes don't depend on S. So deltaPrepare solves for them in all tiles at once, and deltaScan,
// which must take the tiles in turn, is left with five products for each.
//
// A tile is only 16 tokens. Longer ones would save the scan no products, and cost a larger triangular system. They
// also round worse where keys repeat, since only between tiles does the rule correct its own errors, through S.
constexpr int TILE = 16;

// The products take float16, whatever the model's dtype, for its three more bits. Its range is
// enough: the elements of q, k, reads and writes are at most 1, and deltaScan scales S and r.
typedef unsigned short Half;

// reads and writes are stored this many times too large, so that those of a weak write keep their bits.
constexpr float MAGNIFIED = 0x1p15f;

INLINE unsigned halfPair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Rounds eight values. Two neighbouring sums of multiplyAdd thus become the left side of another product.
INLINE uint4 toHalves(const float *a, const float *b) {
  return make_uint4(halfPair(a[0], a[1]), halfPair(a[2], a[3]), halfPair(b[0], b[1]), halfPair(b[2], b[3]));
}

// [left, right] += a * b, all [16, 16], as two of multiplyAdd in float16.
INLINE void multiplyHalves(float (&left)[4], float (&right)[4], uint4 a, uint4 b) {
  auto multiply = [&](float(&c)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
  };
  multiply(left, b.x, b.y);
  multiply(right, b.z, b.w);
}

// A head's rows for a tile, in shared memory. The padding spreads a matrix load over all the banks.
template <int WIDTH> struct alignas(16) Rows {
  unsigned short at[TILE][WIDTH + 8];

  // These give the row that a lane names to load 16 columns, with their four matrices in either order.
  INLINE const void *downFirst(int col) const { return &at[threadIdx.x % 16][col + threadIdx.x % WARP / 16 * 8]; }
  INLINE const void *acrossFirst(int col) const {
    return &at[threadIdx.x % 8 + threadIdx.x % WARP / 16 * 8][col + threadIdx.x / 8 % 2 * 8];
  }
};

// What deltaPrepare works out for token j of a tile, in one value head. layout.SolvedBytes is its size.
struct alignas(16) Solved {
  uint4 reads[TILE / 8], writes[TILE / 8]; // Of Half.
  float kept, keptByLast;
  float peak; // The greatest magnitude among the tile's values.
};

// What passes from deltaPrepare to deltaScan. The convolved values wait in Delta::out, until the outputs replace them.
struct Prepared {
  Half *units;    // [rows, the queries' and the keys' columns], each head of unit length.
  Solved *solved; // [valueHeads, rows]
  unsigned rows;
};
