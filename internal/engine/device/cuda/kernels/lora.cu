// LoRA: each row gains x * A^T * B^T, with the A and B of its own adapter.
//
// shrink multiplies by A ahead of the base product, and expand by B behind it. Both take a run of rows that share an
// adapter as the left side of a tensor-core product, so no row ever meets another adapter's numbers. A step that
// decodes is bound by their latency, so they ask for their weights before they wait, and then read L2 only once.
#include "common.cuh"
#include "activation.cuh"
#include "loads.cuh"
#include "step.cuh"

constexpr int RUN_ROWS = 16;
constexpr int BAND = 16; // Ranks are taken so many at a time.
constexpr int WARPS = 8;
constexpr int MAX_PARTS = 4;

// Rows that share an adapter. lora_runs.go writes the same struct.
struct Run {
  u64 kinds; // The matrices that the adapter changes: none for rows of the base model.
  int slot;
  int bands;          // The adapter's rank. Past it, a slot's A may hold an earlier adapter's numbers.
  int rows[RUN_ROWS]; // Negative past the last. A run that only pads a graph's grid has none.
};

// One layer's adapters in one step. lora.go writes this struct and Expansion.
struct Adapters {
  const Run *runs; // One for each blockIdx.y.
  const Narrow *a, *b;
  // shrunk is x * A^T: [runs, parts, bands, splits, lanes]. Each is a lane's share of the left side of expand's
  // product: ranks 4t and 4t + 1 of rows g and g + 8, and then ranks 4t + 2 and 4t + 3 of the same.
  uint4 *shrunk;
  u64 aStride, bStride; // From one slot to the next.
  u64 kind;             // This matrix's bit of Run::kinds.
  int ranks;            // How many a slot has room for.
  int parts;            // Each projection of a fused layer is a part, with its own A.
  int bands;            // At least those of any run.
  int splits;           // How many blocks share out the columns of x. expand adds up their results, in order.

  INLINE uint4 *shrunkAt(int part, int band) const {
    return shrunk + ((blockIdx.y * parts + part) * bands + band) * splits * WARP;
  }
};

// What a lane knows of its block's run. Its rows are the run's g and g + 8, with g = lane / 4.
struct Lane {
  int slot, rows[2];
  int bands; // 0 if the run has no adapter of this matrix.

  INLINE explicit Lane(const Adapters &p) {
    const Run &run = p.runs[blockIdx.y];
    int g = threadIdx.x % WARP / 4;
    slot = run.slot, rows[0] = run.rows[g], rows[1] = run.rows[g + 8];
    bands = run.kinds & p.kind ? run.bands : 0;
  }
};

// A block with no work leaves at once, but the first run's keep the order of kernels.
INLINE void leave() {
  if (blockIdx.y == 0) awaitInputs();
}

constexpr int CHUNK = 64; // Columns that a warp of shrink takes at a time.
constexpr int DEPTH = 2;  // Chunks in flight for each warp.

// Multiplies a run of x, which is [rows, cols], by a band of A, which is [parts * ranks, cols]. The block takes
// span of the columns. As in skinny, each lane feeds the tensor cores its own 16 bytes, straight from memory.
KERNEL __launch_bounds__(WARPS *WARP, 2) void shrink(const Step *, Adapters p, const Narrow *x, int cols, int span) {
  releaseNext();
  Lane run(p);
  int split = blockIdx.x % p.splits, part = blockIdx.x / p.splits % p.parts, band = blockIdx.x / p.splits / p.parts;
  if (band >= run.bands) return leave();
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, g = lane / 4, t = lane % 4;
  int end = min(cols, (split + 1) * span);
  // This order of A's rows leaves each lane with four neighbouring ranks.
  const Narrow *a = p.a + run.slot * p.aStride + u64(part * p.ranks + band * BAND + g / 2 * 4 + g % 2) * cols;

  float c[2][4] = {};
  for (int first = split * span; first < end; first += DEPTH * WARPS * CHUNK) {
    auto columnOf = [&](int i) { return first + (i / 2 * WARPS + warp) * CHUNK + i % 2 * 32 + t * 8; };
    uint4 weights[2 * DEPTH][2] = {}, inputs[2 * DEPTH][2] = {};
#pragma unroll
    for (int i = 0; i < 2 * DEPTH; i++)
#pragma unroll
      for (int j = 0; j < 2; j++)
        if (columnOf(i) < end) weights[i][j] = loadOnce(a + 2 * j * cols + columnOf(i));
    awaitInputs();
#pragma unroll
    for (int i = 0; i < 2 * DEPTH; i++)
#pragma unroll
      for (int j = 0; j < 2; j++)
        if (columnOf(i) < end && run.rows[j] >= 0)
          inputs[i][j] = *reinterpret_cast<const uint4 *>(x + u64(run.rows[j]) * cols + columnOf(i));
#pragma unroll
    for (int i = 0; i < 2 * DEPTH; i++)
#pragma unroll
      for (int j = 0; j < 2; j++) {
        uint4 upper = inputs[i][0], lower = inputs[i][1], w = weights[i][j];
        multiplyAdd(c[j], make_uint4(upper.x, lower.x, upper.y, lower.y), w.x, w.y);
        multiplyAdd(c[j], make_uint4(upper.z, lower.z, upper.w, lower.w), w.z, w.w);
      }
  }

  __shared__ float2 sums[4][WARPS][WARP];
#pragma unroll
  for (int i = 0; i < 4; i++) sums[i][warp][lane] = make_float2(c[i / 2][i % 2 * 2], c[i / 2][i % 2 * 2 + 1]);
  __syncthreads();
  if (warp >= 4) return;
  float low = 0, high = 0;
#pragma unroll
  for (int w = 0; w < WARPS; w++) low += sums[warp][w][lane].x, high += sums[warp][w][lane].y;
  reinterpret_cast<unsigned *>(p.shrunkAt(part, band) + split * WARP + lane)[warp] = narrowPair(low, high);
}

// shrink for an embedding, whose A has a row of ranks for each of ids [firstID, firstID + ids). A warp takes a band.
KERNEL void lookUp(const Step *step, Adapters p, int firstID, int ids, const int *lastSampled) {
  releaseNext();
  Lane run(p);
  awaitInputs();
  if (blockIdx.x >= run.bands) return;
  const Narrow *a = p.a + run.slot * p.aStride + blockIdx.x * BAND + threadIdx.x % 4 * 4;
  uint2 ranks[2] = {};
#pragma unroll
  for (int j = 0; j < 2; j++) {
    if (run.rows[j] < 0) continue;
    Token token = step->tokens[run.rows[j]];
    int id = (token.id < 0 ? lastSampled[token.slot] : token.id) - firstID;
    if (id >= 0 && id < ids) ranks[j] = *reinterpret_cast<const uint2 *>(a + u64(id) * p.ranks);
  }
  p.shrunkAt(0, blockIdx.x)[threadIdx.x] = make_uint4(ranks[0].x, ranks[1].x, ranks[0].y, ranks[1].y);
}

// What expand makes of a base product: out = activation(product + adapter's term + bias).
struct Expansion {
  void *out;
  const void *product; // It is out itself unless the layer is gated. Its rows then hold a gate and an up projection.
  const Narrow *bias;  // Null if there is none.
  int stride;          // Of out.
  int activation;
  int interleaved;           // Each gate is next to its up projection, as tiled matrices leave them.
  int tilesPerWarp;          // How many it takes, one after another.
  int bounds[MAX_PARTS + 1]; // The column at which each part begins, and then where the last ends.
};

constexpr int TILE = 32; // Columns of out that a warp of expand takes at a time.

// A lane's eight values of a row, as they lie in memory. They take fewer registers so while they are in flight.
template <class Value> struct Packed {
  uint4 words[sizeof(Value) / 2];

  INLINE void load(const Value *from) {
#pragma unroll
    for (int i = 0; i < sizeof(Value) / 2; i++) words[i] = reinterpret_cast<const uint4 *>(from)[i];
  }

  INLINE Eight unpack() const { return Eight(reinterpret_cast<const Value *>(words)); }
};

// A warp's tile of the adapter's term. A gated layer has two HALVES, which are its two parts.
//
// B is [columns, ranks], and its rows are dealt to four products so that each lane ends with eight neighbouring
// columns.
template <int HALVES> struct Term {
  uint2 weights[HALVES][4] = {};
  float c[HALVES][4][4] = {};

  static INLINE int offsetOf(int product) { return threadIdx.x % WARP / 8 * 8 + product * 2 + threadIdx.x / 4 % 2; }

  // b is a slot's B, in fours of ranks, and fours is how many of those a row has.
  INLINE void requestWeights(const uint2 *b, unsigned fours, int tile, int band, int up) {
    unsigned at = (tile + offsetOf(0)) * fours + band * 4 + threadIdx.x % 4;
#pragma unroll
    for (int i = 0; i < HALVES * 4; i++) weights[i / 4][i % 4] = b[at + (i / 4 * up + i % 4 * 2) * fours];
  }

  // Adds a band of a part to the tile's columns [from, to), or a band of both halves to all of them.
  INLINE void add(const Adapters &p, int part, int band, int from = 0, int to = TILE) {
    constexpr int AT_ONCE = 8 / HALVES;
#pragma unroll 1
    for (int first = 0; first < p.splits; first += AT_ONCE) {
      uint4 shrunk[AT_ONCE][HALVES] = {};
#pragma unroll
      for (int half = 0; half < HALVES; half++) {
        const uint4 *own = p.shrunkAt(part + half, band) + (first * WARP + threadIdx.x % WARP);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
          if (first + i < p.splits) shrunk[i][half] = own[i * WARP];
      }
#pragma unroll
      for (int i = 0; i < AT_ONCE; i++) {
        if (first + i >= p.splits) break;
#pragma unroll
        for (int j = 0; j < HALVES * 4; j++) {
          bool inPart = HALVES == 2 || offsetOf(j) >= from && offsetOf(j) < to;
          uint2 w = inPart ? weights[j / 4][j % 4] : uint2{};
          multiplyAdd(c[j / 4][j % 4], shrunk[i][j / 4], w.x, w.y);
        }
      }
    }
  }

  INLINE void addTo(Eight &y, int half, int row) const {
#pragma unroll
    for (int i = 0; i < 8; i++) y.at[i] += c[half][i / 2][row * 2 + i % 2];
  }
};

// Turns eight pairs of a gate and an up projection into eight of each.
INLINE void separate(Eight &gates, Eight &ups) {
  Eight first = gates, second = ups;
#pragma unroll
  for (int i = 0; i < 8; i++) {
    const Eight &pairs = i < 4 ? first : second;
    gates.at[i] = pairs.at[i % 4 * 2], ups.at[i] = pairs.at[i % 4 * 2 + 1];
  }
}

// Adds the bias to a lane's columns of a row, and leaves their activation in the first half.
template <int HALVES> INLINE void finishRow(Eight (&y)[HALVES], const Expansion &e, int col) {
#pragma unroll
  for (int half = 0; half < HALVES; half++)
    if (e.bias) y[half] += Eight(e.bias + half * e.stride + col);
  if (e.activation == SILU) { // The usual one gets code without a branch for each value.
#pragma unroll
    for (int i = 0; i < 8; i++) y[0].at[i] = activate(y[0].at[i], SILU);
  } else if (e.activation != IDENTITY) {
#pragma unroll
    for (int i = 0; i < 8; i++) y[0].at[i] = activate(y[0].at[i], e.activation);
  }
  if (HALVES == 2) y[0].scale(1, y[HALVES - 1]);
}

template <class Value, int HALVES> INLINE void expandRun(const Adapters &p, const Expansion &e) {
  releaseNext();
  Lane run(p);
  bool adapted = run.bands > 0, finishes = HALVES == 2 || e.bias || e.activation != IDENTITY;
  if (!adapted && (!finishes || p.runs[blockIdx.y].rows[0] < 0)) return leave();
  int lane = threadIdx.x % WARP;
  unsigned fours = p.ranks / 4;
  int first = (blockIdx.x * e.tilesPerWarp * WARPS + threadIdx.x / WARP) * TILE;
  int end = min(e.stride, first + e.tilesPerWarp * WARPS * TILE);
  auto *b = reinterpret_cast<const uint2 *>(p.b + run.slot * p.bStride);
  for (int tile = first + WARPS * TILE; adapted && tile < end; tile += WARPS * TILE)
#pragma unroll
    for (int half = 0; half < HALVES; half++)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(b + (half * e.stride + tile + lane) * fours));

#pragma unroll 1
  for (int tile = first; tile < end; tile += WARPS * TILE) {
    Term<HALVES> term;
    if (adapted) term.requestWeights(b, fours, tile, 0, e.stride);
    awaitInputs();
    int col = tile + lane % 4 * 8;
    Packed<Value> product[2][HALVES] = {};
#pragma unroll
    for (int i = 0; i < 2 * HALVES; i++) {
      int row = run.rows[i / HALVES], half = i % HALVES;
      int at = HALVES == 2 && e.interleaved ? 2 * col + half * 8 : half * e.stride + col;
      if (row >= 0)
        product[i / HALVES][half].load(static_cast<const Value *>(e.product) + u64(row) * HALVES * e.stride + at);
    }

#pragma unroll 1
    for (int band = 0; band < run.bands; band++) {
      if (band > 0) term.requestWeights(b, fours, tile, band, e.stride);
      if (HALVES == 2) term.add(p, 0, band);
#pragma unroll 1
      for (int part = 0; HALVES == 1 && part < p.parts; part++)
        if (int from = e.bounds[part] - tile, to = e.bounds[part + 1] - tile; from < TILE && to > 0)
          term.add(p, part, band, from, to);
    }

#pragma unroll
    for (int j = 0; j < 2; j++) {
      if (run.rows[j] < 0) continue;
      Eight y[HALVES];
#pragma unroll
      for (int half = 0; half < HALVES; half++) y[half] = product[j][half].unpack();
      if (HALVES == 2 && e.interleaved) separate(y[0], y[HALVES - 1]);
#pragma unroll
      for (int half = 0; half < HALVES; half++) term.addTo(y[half], half, j);
      finishRow(y, e, col);
      y[0].store(static_cast<Value *>(e.out) + u64(run.rows[j]) * e.stride + col);
    }
  }
}

KERNEL __launch_bounds__(WARPS *WARP, 2) void expand(const Step *, Adapters p, const __grid_constant__ Expansion e) {
  expandRun<Narrow, 1>(p, e);
}

KERNEL __launch_bounds__(WARPS *WARP, 2) void expandWide(const Step *, Adapters p,
                                                         const __grid_constant__ Expansion e) {
  expandRun<float, 1>(p, e);
}

KERNEL __launch_bounds__(WARPS *WARP, 2) void expandGated(const Step *, Adapters p, Expansion e) {
  expandRun<Narrow, 2>(p, e);
}
