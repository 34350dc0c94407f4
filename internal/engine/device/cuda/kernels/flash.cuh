// Flash attention for one warp: the scores of a span of positions stay in
// registers, and a running maximum and sum fold them into the output.
//
// A query row is one head of one token. The heads that share a KV head are
// neighbouring rows, so keys and values are read once for the whole group.

// A warp's registers hold the output of a head of up to 256. A wider head is cut into slices, one for each
// warp of a block. The warps have the same rows, and each reads only its own slice of the queries, keys and values.
constexpr int SLICES = HEAD_DIM > 256 ? 4 : 1;
constexpr int SLICE = HEAD_DIM / SLICES;

INLINE int ownSlice() { return SLICES > 1 ? threadIdx.x / WARP : 0; }

// Rows in shared memory are 16 bytes longer than their data, which spreads
// the eight rows of a matrix load over all the banks.
constexpr int PITCH = SLICE + 8;
constexpr int PIECES = SLICE / 8; // Of 16 bytes, in a row.

// Rows of FP8 are an odd number of runs apart, for the same reason.
constexpr int ROW_RUNS = SLICE / RUN;
constexpr int FP8_PITCH = (ROW_RUNS | 1) * RUN;

// Lower than any score, yet finite, so that a row that has seen nothing has no NaN.
constexpr float NO_SCORE = -1e30f;

// Says where a piece of a row is, among padded rows.
struct Padded {
  INLINE int operator()(unsigned row, unsigned piece) const { return row * PITCH + piece * 8; }
};

// The warp copies its slice of a page of keys or of values. Rows past the sequence's
// end become zeros, since whatever is there might be a NaN, which no mask removes.
template <bool ONCE = false, class Layout = Padded>
INLINE void copyPage(Narrow *to, const Narrow *from, int rows, Layout at = {}) {
  unsigned lane = threadIdx.x % WARP;
#pragma unroll
  for (int i = 0; i < PAGE * PIECES; i += WARP) {
    // Where rows divide a warp evenly, this leaves the compiler constant offsets.
    unsigned row = WARP % PIECES ? (i + lane) / PIECES : i / PIECES + lane / PIECES;
    unsigned piece = (WARP % PIECES ? i + lane : lane) % PIECES;
    copyAsync<ONCE>(to + at(row, piece), from + lane * 8 + i * 8 + row * (HEAD_DIM - SLICE), int(row) < rows);
  }
}

// The warp copies a page of FP8 as it is, for a reader that widens it in registers.
template <bool ONCE> INLINE void copyPage(E4M3 *to, const E4M3 *from, int rows) {
  unsigned lane = threadIdx.x % WARP;
#pragma unroll
  for (int i = 0; i < PAGE * ROW_RUNS; i += WARP) {
    unsigned row = WARP % ROW_RUNS ? (i + lane) / ROW_RUNS : i / ROW_RUNS + lane / ROW_RUNS;
    unsigned run = (WARP % ROW_RUNS ? i + lane : lane) % ROW_RUNS;
    if (i + WARP <= PAGE * ROW_RUNS || row < PAGE)
      copyAsync<ONCE>(to + row * FP8_PITCH + run * RUN, from + lane * RUN + i * RUN + row * (HEAD_DIM - SLICE),
                      int(row) < rows);
  }
}

// Calls visit(row, run) for this lane's runs of a page. Eight neighbouring lanes take
// four runs of each of two rows, which are in different banks once they are widened.
template <class Visit> INLINE void eachRun(Visit visit) {
  unsigned lane = threadIdx.x % WARP;
#pragma unroll
  for (int first = 0; first < ROW_RUNS; first += 4)
#pragma unroll
    for (int row = 0; row < PAGE; row += 8)
      if (first + 4 <= ROW_RUNS || first + lane % 4 < ROW_RUNS) visit(row + lane / 4, first + lane % 4);
}

// The warp copies a page of FP8 for widenPage. Each run goes to the first of the two pieces that it will fill.
template <class Layout = Padded> INLINE void copyPage(Narrow *to, const E4M3 *from, int rows, Layout at = {}) {
  eachRun([&](unsigned row, unsigned run) {
    copyAsync(to + at(row, 2 * run), from + row * HEAD_DIM + run * RUN, int(row) < rows);
  });
}

// Widens a page in place, if the cache is FP8. A lane takes the runs
// that it copied itself, so it need only have awaited its own copies.
template <class Layout = Padded> INLINE void widenPage(Narrow *page, Layout at = {}) {
  if constexpr (FP8_CACHE)
    eachRun([&](unsigned row, unsigned run) {
      uint4 *pieces[] = {reinterpret_cast<uint4 *>(page + at(row, 2 * run)),
                         reinterpret_cast<uint4 *>(page + at(row, 2 * run + 1))};
      uint4 v = *pieces[0];
      *pieces[0] = make_uint4(widenEvenBytes(v.x), widenEvenBytes(v.y), widenEvenBytes(v.z), widenEvenBytes(v.w));
      *pieces[1] = make_uint4(widenOddBytes(v.x), widenOddBytes(v.y), widenOddBytes(v.z), widenOddBytes(v.w));
    });
}

// Loads one run of a page of FP8: x of its first eight rows, and y of the rest. With g and t as
// in multiplyAdd, a lane gets bytes [4t, 4t + 4) of row g or, if TRANSPOSED, bytes 2g and 2g + 1 of rows 2t and 2t + 1.
template <bool TRANSPOSED> INLINE uint2 loadRun(const E4M3 *page, int run) {
  unsigned row = sharedAddress(page + threadIdx.x % PAGE * FP8_PITCH + run * RUN);
  uint2 m;
  if (TRANSPOSED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];" : "=r"(m.x), "=r"(m.y) : "r"(row));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];" : "=r"(m.x), "=r"(m.y) : "r"(row));
  return m;
}

// Turns a dot product into an exponent of 2.
INLINE float scoreScale() { return LOG2_E / sqrtf(HEAD_DIM); }

// A sink's part of a denominator, in which a dot product of top counts as 1. If it overflows, the output is rightly 0.
INLINE float sinkWeight(float sink, float top) { return fastExp2(sink * LOG2_E - top * scoreScale()); }

INLINE float2 sigmoids(unsigned pair) { return make_float2(sigmoid(widen(Narrow(pair))), sigmoid(widen(pair >> 16))); }

// The state of TILES * 16 query rows, which take SPAN positions at a time.
// A lane has two rows of each tile, its halves, laid out as multiplyAdd says.
template <int TILES, int SPAN> struct Flash {
  float out[TILES][SLICE / 8][4];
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
    for (int k = 0; k < SLICE / 16; k++) {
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

  // The same for a page of FP8.
  template <class Query> INLINE void score(Query query, const E4M3 *keys) {
    static_assert(TILES == 1 && SPAN == PAGE, "only decoding widens in registers");
#pragma unroll
    for (int i = 0; i < 8; i++) scores[0][i / 4][i % 4] = 0;
#pragma unroll
    for (int k = 0; k < ROW_RUNS; k++) {
      uint2 b = loadRun<false>(keys, k);
      multiplyAdd(scores[0][0], query(0, k), widenEvenBytes(b.x), widenOddBytes(b.x));
      multiplyAdd(scores[0][1], query(0, k), widenEvenBytes(b.y), widenOddBytes(b.y));
    }
  }

  // Adds up the slices' parts of each score. Every warp adds in the same order, so all get the same weights.
  INLINE void sumSlices() {
    if constexpr (SLICES > 1) {
      constexpr int QUADS = TILES * SPAN / 8;
      __shared__ float4 parts[SLICES][QUADS][WARP];
      int lane = threadIdx.x % WARP;
      __syncthreads(); // An earlier call may still be reading.
#pragma unroll
      for (int i = 0; i < QUADS; i++) {
        float(&s)[4] = scores[i % TILES][i / TILES];
        parts[ownSlice()][i][lane] = make_float4(s[0], s[1], s[2], s[3]);
        s[0] = s[1] = s[2] = s[3] = 0;
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < SLICES * QUADS; i++) {
        float(&s)[4] = scores[i % TILES][i % QUADS / TILES];
        float4 part = parts[i / QUADS][i % QUADS][lane];
        s[0] += part.x, s[1] += part.y, s[2] += part.z, s[3] += part.w;
      }
    }
  }

  // Makes each dot product s into limit * tanh(s / limit), unless softCap is 0. The card's own
  // tanh has only 11 bits, which would put a score of 50 off by 0.02.
  INLINE void cap(int tile, float softCap, float keyScale) {
    if (!CAPPED || softCap == 0) return;
    float limit = __fdividef(softCap, keyScale), slope = __fdividef(2, limit);
#pragma unroll
    for (int i = 0; i < SPAN / 2; i++) {
      float &s = scores[tile][i / 4][i % 4];
      s = fmaf(sigmoid(s * slope), 2 * limit, -limit);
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
  INLINE void soften(int tile, float keyScale) {
    float scale = scoreScale() * keyScale;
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
        for (int i = 0; i < SLICE / 4; i++) out[tile][i / 2][half * 2 + i % 2] *= shrink;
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
      for (int n = 0; n < SLICE / 16; n++) {
        uint4 b = loadTransposed(values + k * 16 * PITCH + n * 16);
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
          multiplyAdd(out[tile][2 * n], p[tile], b.x, b.y);
          multiplyAdd(out[tile][2 * n + 1], p[tile], b.z, b.w);
        }
      }
    }
  }

  // The same for a page of FP8.
  INLINE void mix(const E4M3 *values) {
    uint4 p = weights(0, 0);
#pragma unroll
    for (int n = 0; n < ROW_RUNS; n++) {
      uint2 b = loadRun<true>(values, n);
      multiplyAdd(out[0][2 * n], p, widenEvenBytes(b.x), widenEvenBytes(b.y));
      multiplyAdd(out[0][2 * n + 1], p, widenOddBytes(b.x), widenOddBytes(b.y));
    }
  }

  // A row's whole denominator. Every lane must ask.
  INLINE float total(int tile, int half) const { return acrossLanes<4>(sum[tile][half], Plus()); }

  // Multiplies a row by the sigmoids of its gates.
  INLINE void gate(const Narrow *gates, int tile, int half) {
#pragma unroll
    for (int n = 0; n < SLICE / 8; n++) {
      float2 open = sigmoids(*reinterpret_cast<const unsigned *>(gates + n * 8 + threadIdx.x % 4 * 2));
      out[tile][n][half * 2] *= open.x, out[tile][n][half * 2 + 1] *= open.y;
    }
  }

  // Writes this lane's share of a finished row.
  INLINE void store(Narrow *row, int tile, int half, float denominator, float valueScale) const {
    float scale = valueScale / denominator;
#pragma unroll
    for (int n = 0; n < SLICE / 8; n++)
      *reinterpret_cast<unsigned *>(row + n * 8 + threadIdx.x % 4 * 2) =
          narrowPair(out[tile][n][half * 2] * scale, out[tile][n][half * 2 + 1] * scale);
  }
};
