// The part of a Delta layer's prefill that takes a head's matrix through a chunk's tiles in turn.
#include "common.cuh"
#include "loads.cuh"
#include "delta.cuh"
#include "delta_decode.cuh"
#include "delta_tiles.cuh"

// One tile's inputs. Rows past its end are zeros.
struct Stage {
  Rows<KEY_DIM> queries, keys;
  Rows<VALUE_DIM> values, gates;
  Solved solved[TILE];
};

// A tile's outputs before their norm, which needs every warp's. The padding spreads a warp's writes over all the banks.
typedef float Outputs[TILE][VALUE_DIM + 4];

// While a tile is multiplied, AHEAD more are on their way, and the one before it is finished. So one barrier a tile is
// enough.
constexpr int AHEAD = 2, STAGES = AHEAD + 2;

// scanSharedBytes in recur.go is its size.
struct Shared {
  Stage stages[STAGES];
  Outputs outputs[2];
};

// The block starts to copy so many BYTES of each of a tile's rows, the first of which is a row of an array.
template <int BYTES, class Row, class T>
INLINE void copyRows(Row (&to)[TILE], const T *array, unsigned stride, unsigned first, unsigned rows) {
  constexpr int PIECES = BYTES / 16;
#pragma unroll
  for (int i = 0; i < TILE * PIECES; i += THREADS) {
    unsigned row = (i + threadIdx.x) / PIECES, piece = (i + threadIdx.x) % PIECES;
    const uint4 *from = reinterpret_cast<const uint4 *>(array + u64(first + row) * stride);
    if (i + THREADS <= TILE * PIECES || row < TILE)
      copyAsync(reinterpret_cast<uint4 *>(&to[row]) + piece, from + piece, row < rows);
  }
}

// Starts to copy a tile's inputs, for one head.
INLINE void request(Stage &stage, const Delta &d, const Prepared &p, Head head, int row, int rows) {
  copyRows<2 * KEY_DIM>(stage.queries.at, p.units + d.column(QUERY, head), d.column(VALUE), row, rows);
  copyRows<2 * KEY_DIM>(stage.keys.at, p.units + d.column(KEY, head), d.column(VALUE), row, rows);
  copyRows<2 * VALUE_DIM>(stage.values.at, d.out + head.value * VALUE_DIM, d.outStride, row, rows);
  copyRows<2 * VALUE_DIM>(stage.gates.at, d.qkvz + d.column(GATE, head), d.stride, row, rows);
  copyRows<sizeof(Solved)>(stage.solved, p.solved + head.value * p.rows, 1, row, rows);
}

// Chooses a factor for a head's matrix and values that makes the best of float16's range. A token adds at
// most v² to the sum of squares of a column of S. That bounds S for the whole chunk, and r is at most twice as much.
INLINE float chooseScale(const Matrix &s, const Solved *solved, int tokens) {
  float peak = 0x1p-60f;
#pragma unroll 8
  for (int i = threadIdx.x; i < tokens; i += THREADS) peak = fmaxf(peak, solved[i].peak);
#pragma unroll
  for (int i = 0; i < Matrix::PIECES * 4; i++) peak = fmaxf(peak, fabsf(s.at[i / 4][i % 4]));
  return 0x1p14f * rsqrtf(KEY_DIM + tokens) / acrossBlock(peak, 0.f, Greatest());
}

// The warp takes its part of the matrix through a tile, as delta_tiles.cuh says. All
// is transposed, with a column for each token, so one product's sums are the next one's left side.
INLINE void advance(Matrix &s, Outputs &outputs, const Stage &stage, float scale) {
  int lane = threadIdx.x % WARP, firstValue = threadIdx.x / WARP * 16;
  auto tokenOf = [&](int i) { return i / 4 * 8 + lane % 4 * 2 + i % 2; };
  float r[2][4] = {}, y[2][4] = {}, u[2][4] = {};
#pragma unroll
  for (int n = 0; n < KEY_DIM / 16; n++) {
    uint4 left = toHalves(s.at[2 * n], s.at[2 * n + 1]);
    multiplyHalves(r[0], r[1], left, loadMatrices(stage.keys.acrossFirst(n * 16)));
    multiplyHalves(y[0], y[1], left, loadMatrices(stage.queries.acrossFirst(n * 16)));
  }
  s.scale(stage.solved[0].keptByLast);
  Eight v(loadTransposed(stage.values.acrossFirst(firstValue)));
#pragma unroll
  for (int i = 0; i < 8; i++) {
    float kept = stage.solved[tokenOf(i)].kept;
    r[i / 4][i % 4] = v.at[i] * scale - kept * r[i / 4][i % 4];
    y[i / 4][i % 4] *= kept * MAGNIFIED;
  }
  const Solved &solved = stage.solved[lane % TILE];
  uint4 missed = toHalves(r[0], r[1]);
  multiplyHalves(u[0], u[1], missed, loadTransposed(solved.writes + lane / TILE));
  multiplyHalves(y[0], y[1], missed, loadTransposed(solved.reads + lane / TILE));
#pragma unroll
  for (int i = 0; i < 8; i++) u[i / 4][i % 4] /= MAGNIFIED;
  uint4 written = toHalves(u[0], u[1]);
#pragma unroll
  for (int n = 0; n < KEY_DIM / 16; n++)
    multiplyHalves(s.at[2 * n], s.at[2 * n + 1], written, loadTransposed(stage.keys.downFirst(n * 16)));
#pragma unroll
  for (int i = 0; i < 8; i++) outputs[tokenOf(i)][firstValue + lane / 4 + i / 2 % 2 * 8] = y[i / 4][i % 4];
}

// The block normalizes and gates a tile's outputs, once a factor has given them their true size. Half a warp takes a
// token.
INLINE void finish(Narrow *out, const Delta &d, const Outputs &outputs, const Stage &stage, int rows, float factor) {
  int col = threadIdx.x % 16 * 8;
  for (int token = threadIdx.x / 16; token < TILE; token += THREADS / 16) {
    Eight y = col < VALUE_DIM ? Eight(outputs[token] + col) : Eight();
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 8; i++) y.at[i] *= factor, squares += y.at[i] * y.at[i];
    squares = acrossLanes<16>(squares, Plus());
    if (col >= VALUE_DIM || token >= rows) continue;
    y.scale(rsqrtf(squares / VALUE_DIM + d.epsilon), Eight(d.norm + col));
    Eight gate(stage.gates.at[token] + col);
#pragma unroll
    for (int i = 0; i < 8; i++) y.at[i] *= silu(gate.at[i]);
    y.store(out + token * d.outStride + col);
  }
}

// Where the tile that starts at one of a chunk's tokens ends. A snapshot ends one early. chunking.go cuts them alike.
INLINE int tileEnd(const Chunk &c, int first) {
  return min(first + TILE, first < c.snapshotAfter ? c.snapshotAfter : c.length);
}

// A block takes one value head of one chunk. The step's decoded tokens come last in the same
// launch, so that they use the memory and the multiprocessors that a long prompt leaves idle.
KERNEL __launch_bounds__(THREADS, 2) void deltaScan(const Chunking *chunking, Delta d, Prepared p) {
  extern __shared__ uint4 dynamic[];
  Shared &shared = *reinterpret_cast<Shared *>(dynamic);
  releaseNext();
  if (int item = blockIdx.x - chunking->prefillCount * d.valueHeads; item >= 0) return decodeHead(chunking, d, item);
  Chunk c = chunking->prefills[blockIdx.x / d.valueHeads];
  Head head = d.head(blockIdx.x % d.valueHeads);
  Matrix s(d, c, head.value);
  awaitInputs();

  int requested = 0; // Tokens.
  auto requestNext = [&](unsigned n) {
    int end = tileEnd(c, requested);
    if (requested < end) request(shared.stages[n % STAGES], d, p, head, c.row + requested, end - requested);
    commitCopies();
    requested = end;
  };
  for (int n = 0; n < AHEAD; n++) requestNext(n);
  rememberInputs(d, c, head);
  float scale = chooseScale(s, p.solved + head.value * p.rows + c.row, c.length), unscale = 1 / scale;
  s.scale(scale);

  // Round n multiplies the tile that starts at first, and finishes the one before, which starts at previous.
  int previous = 0, first = 0;
  for (unsigned n = 0; previous < c.length; n++) {
    awaitCopies<AHEAD - 1>();
    __syncthreads();
    requestNext(n + AHEAD);
    int end = tileEnd(c, first);
    if (first < end) {
      advance(s, shared.outputs[n % 2], shared.stages[n % STAGES], scale);
      if (end == c.snapshotAfter) s.store(d.matrix(c.snapshot, head.value), unscale);
    }
    if (n > 0)
      finish(d.out + u64(c.row + previous) * d.outStride + head.value * VALUE_DIM, d, shared.outputs[(n - 1) % 2],
             shared.stages[(n - 1) % STAGES], first - previous, unscale * rsqrtf(KEY_DIM) / MAGNIFIED);
    previous = first, first = end;
  }
  s.store(d.matrix(c.to, head.value), unscale);
}
