// Flash attention for one warp: the scores of a span of positions stay in
// registers, and a running maximum and sum fold them into the output.
//
// A query row is one head of one token. The heads that share a KV head are
// neighbouring rows, so keys and values are read once for the whole group.

// Rows in shared memory are 16 bytes longer than their data, which spreads
// the eight rows of a matrix load over all the banks.
constexpr int PITCH = HEAD_DIM + 8;
constexpr int PIECES = HEAD_DIM / 8; // Of 16 bytes, in a row.

// Lower than any score, yet finite, so that a row that has seen nothing has no NaN.
constexpr float NO_SCORE = -1e30f;

// Starts to copy 16 bytes to shared memory, or zeros in their place. What is read
// only ONCE is the first to leave L2, which spares the rest and streams 4% faster.
template <bool ONCE = false> INLINE void copyAsync(Narrow *to, const Narrow *from, bool real) {
  if (ONCE) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(sharedAddress(to)), "l"(from),
                 "r"(real ? 16 : 0), "l"(policy));
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(sharedAddress(to)), "l"(from),
                 "r"(real ? 16 : 0));
  }
}

INLINE void commitCopies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most PENDING of this thread's committed groups are unfinished.
template <int PENDING> INLINE void awaitCopies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }

// Says where a piece of a row is, among padded rows.
struct Padded {
  INLINE int operator()(unsigned row, unsigned piece) const { return row * PITCH + piece * 8; }
};

// The warp copies a page of keys or of values. Rows past the sequence's end
// become zeros, since whatever is there might be a NaN, which no mask removes.
template <bool ONCE = false, class Layout = Padded>
INLINE void copyPage(Narrow *to, const Narrow *from, int rows, Layout at = {}) {
  unsigned lane = threadIdx.x % WARP;
#pragma unroll
  for (int i = 0; i < PAGE * PIECES; i += WARP) {
    // Where rows divide a warp evenly, this leaves the compiler constant offsets.
    unsigned row = WARP % PIECES ? (i + lane) / PIECES : i / PIECES + lane / PIECES;
    unsigned piece = (WARP % PIECES ? i + lane : lane) % PIECES;
    copyAsync<ONCE>(to + at(row, piece), from + lane * 8 + i * 8, int(row) < rows);
  }
}

INLINE uint4 loadMatrices(const Narrow *row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(sharedAddress(row)));
  return m;
}

INLINE uint4 loadTransposed(const Narrow *row) {
  uint4 m;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
               : "r"(sharedAddress(row)));
  return m;
}

// Turns a dot product into an exponent of 2.
INLINE float scoreScale() { return LOG2_E / sqrtf(HEAD_DIM); }

// The state of TILES * 16 query rows, which take SPAN positions at a time.
// A lane has two rows of each tile, its halves, laid out as multiplyAdd says.
template <int TILES, int SPAN> struct Flash {
  float out[TILES][HEAD_DIM / 8][4];
  float scores[TILES][SPAN / 8][4];
  float top[TILES][2]; // The greatest dot product so far.
  float sum[TILES][2]; // This lane's share of the softmax's denominator.

  INLINE Flash() : out{}, sum{} {
#pragma unroll
    for (int i = 0; i < TILES * 2; i++) top[i / 2][i % 2] = NO_SCORE;
  }

  // query(tile, k) gives columns [16k, 16k + 16) of a tile's queries.
  template <class Query> INLINE void score(Query query, const Narrow *keys) {
    int lane = threadIdx.x % WARP;
    keys += (lane % 8 + lane / 16 * 8) * PITCH + lane / 8 % 2 * 8;
#pragma unroll
    for (int i = 0; i < TILES * SPAN / 2; i++) scores[i / (SPAN / 2)][i / 4 % (SPAN / 8)][i % 4] = 0;
#pragma unroll
    for (int k = 0; k < HEAD_DIM / 16; k++) {
      uint4 q[TILES];
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) q[tile] = query(tile, k);
#pragma unroll
      for (int n = 0; n < SPAN / 16; n++) {
        uint4 b = loadMatrices(keys + n * 16 * PITCH + k * 16);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
          multiplyAdd(scores[tile][2 * n], q[tile], b.x, b.y);
          multiplyAdd(scores[tile][2 * n + 1], q[tile], b.z, b.w);
        }
      }
    }
  }

  // Hides the future, and what has left the window. The span starts at first,
  // and position(half) is where a row's own token is.
  template <class Position> INLINE void mask(int tile, int first, unsigned window, Position position) {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      int age = position(half) - first - threadIdx.x % 4 * 2;
#pragma unroll
      for (int i = 0; i < SPAN / 4; i++)
        if (unsigned(age - i / 2 * 8 - i % 2) >= window) scores[tile][i / 2][half * 2 + i % 2] = MINUS_INFINITY;
    }
  }

  // Turns a tile's scores into weights, and rescales what came before to match.
  INLINE void soften(int tile) {
    float scale = scoreScale();
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float greatest = top[tile][half];
#pragma unroll
      for (int i = 0; i < SPAN / 4; i++) greatest = fmaxf(greatest, scores[tile][i / 2][half * 2 + i % 2]);
      greatest = acrossLanes<4>(greatest, [](float a, float b) { return fmaxf(a, b); });
      float shrink = fastExp2((top[tile][half] - greatest) * scale), shift = greatest * scale;
      top[tile][half] = greatest;
      sum[tile][half] *= shrink;
      if (__any_sync(ALL_LANES, shrink != 1)) { // A new greatest grows rare as a row goes on.
#pragma unroll
        for (int i = 0; i < HEAD_DIM / 4; i++) out[tile][i / 2][half * 2 + i % 2] *= shrink;
      }
#pragma unroll
      for (int i = 0; i < SPAN / 4; i++) {
        float &s = scores[tile][i / 2][half * 2 + i % 2];
        s = fastExp2(fmaf(s, scale, -shift));
        sum[tile][half] += s;
      }
    }
  }

  // A tile's weights for positions [16k, 16k + 16), as the left side of a product.
  INLINE uint4 weights(int tile, int k) const {
    const float *a = scores[tile][2 * k], *b = scores[tile][2 * k + 1];
    return make_uint4(narrowPair(a[0], a[1]), narrowPair(a[2], a[3]), narrowPair(b[0], b[1]), narrowPair(b[2], b[3]));
  }

  // Adds the weighted values to the output.
  INLINE void mix(const Narrow *values) {
    int lane = threadIdx.x % WARP;
    values += lane % 16 * PITCH + lane / 16 * 8;
#pragma unroll
    for (int k = 0; k < SPAN / 16; k++) {
      uint4 p[TILES];
#pragma unroll
      for (int tile = 0; tile < TILES; tile++) p[tile] = weights(tile, k);
#pragma unroll
      for (int n = 0; n < HEAD_DIM / 16; n++) {
        uint4 b = loadTransposed(values + k * 16 * PITCH + n * 16);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
          multiplyAdd(out[tile][2 * n], p[tile], b.x, b.y);
          multiplyAdd(out[tile][2 * n + 1], p[tile], b.z, b.w);
        }
      }
    }
  }

  // A row's whole denominator. Every lane must ask.
  INLINE float total(int tile, int half) const { return acrossLanes<4>(sum[tile][half], Plus()); }

  // Writes this lane's share of a finished row.
  INLINE void store(Narrow *row, int tile, int half, float denominator) const {
    float scale = 1 / denominator;
#pragma unroll
    for (int n = 0; n < HEAD_DIM / 8; n++)
      *reinterpret_cast<unsigned *>(row + n * 8 + threadIdx.x % 4 * 2) =
          narrowPair(out[tile][n][half * 2] * scale, out[tile][n][half * 2 + 1] * scale);
  }
};
