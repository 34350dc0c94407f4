// A quantized linear layer for up to TOKENS rows of x, at the speed that its weights can be read.
#include "common.cuh"
#include "step.cuh"
#include "activation.cuh"
#include "loads.cuh"
#include "routes.cuh"
#include "quantized.cuh"

constexpr int WARPS = 8;
constexpr int DEPTH = 16 / BITS;   // Tiles in flight for each warp: 4 KiB of its strip.
constexpr int SHARED = 8 / TOKENS; // Tiles whose inputs share the tensor core's eight columns.
static_assert(TOKENS >= 2 && DEPTH % SHARED == 0, "a lane's two columns belong to one tile");

// Lane t has unit t of a line, and unit t + 4 if there is one: four runs of eight columns in all.
constexpr int LANE_UNITS = UNITS / 4;

// Gives the column where one of those runs begins for lane 0. Lane t's is t units further on.
INLINE constexpr int columnOf(int eight) { return eight / PAIRS * 4 * UNIT_COLS + eight % PAIRS * 8; }

// A strip's scales and zero points wait in shared memory, since registers are short. A lane copies 16 bytes of them.
constexpr int FACTOR_PIECES = GROUPS * (SCALE_BYTES + ZEROS);

INLINE int factorPieceAt(int strip, int piece) {
  if (piece >= GROUPS * SCALE_BYTES) return ZEROS_AT + (piece - GROUPS * SCALE_BYTES) * TILE_ROWS + strip;
  return SCALES_AT + (piece / SCALE_BYTES * TILE_ROWS + strip) * SCALE_BYTES + piece % SCALE_BYTES * 16;
}

// Stops the compiler from working a value out again at each use, which takes more registers than it saves.
INLINE unsigned opaque(unsigned x) {
  asm volatile("" : "+r"(x));
  return x;
}

// A block takes a strip, and its warps share out the tiles. As in linear.cu, each lane feeds the tensor
// core its own units straight from memory, and the first are requested before the inputs are ready.
//
// With few tokens, the product's spare columns hold the inputs of the next tiles. So a lane keeps
// one tile's inputs, not DEPTH of them, and only the columns of the current tile count.
//
// With EXPERTS, blockIdx.y is a run of one row. An expert's first product reads its token's row of x.
KERNEL __launch_bounds__(WARPS *WARP, 3) void multiply(const Step *step, Product p) {
#if EXPERTS
  if (p.up) awaitInputs(); // The runs are from the kernel just ahead. By the second product they are old.
  Run run = p.runs->at(blockIdx.y);
  if (blockIdx.y >= p.runs->size() || run.expert < 0) return awaitInputs();
  p = p.ofExpert(run.expert);
  p.x += (p.up ? run.token : run.first) * p.inputBytes;
  p.out = static_cast<Narrow *>(p.out) + run.first * p.stride;
#endif
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP, g = lane / 4, t = lane % 4;
  int strip = blockIdx.x % 4 * STRIP;
  const unsigned char *next = p.tile(blockIdx.x / 4, warp);
  unsigned unitsAt[LANE_UNITS], pieceAt = opaque(factorPieceAt(strip, lane));
#pragma unroll
  for (int i = 0; i < LANE_UNITS; i++) unitsAt[i] = opaque(unitAt(strip + g, i * 4 + t));

  uint4 units[DEPTH][LANE_UNITS][2];
  __shared__ uint4 factors[WARPS][DEPTH][GROUP ? FACTOR_PIECES : 1];
  auto request = [&](int slot, int index) {
    const unsigned char *tile = next + slot * WARPS * TILE_BYTES;
#pragma unroll
    for (int i = 0; i < 2 * LANE_UNITS; i++)
      if (index < p.tiles) units[slot][i / 2][i % 2] = loadOnce(tile + unitsAt[i / 2] + unitAt(i % 2 * 8, 0));
    if (index < p.tiles && lane < FACTOR_PIECES) copyAsync(factors[warp][slot] + lane, tile + pieceAt, true);
    if (GROUP) commitCopies();
  };
#pragma unroll
  for (int slot = 0; slot < DEPTH; slot++) request(slot, warp + slot * WARPS);

  __shared__ Outputs outputs[8];
  int rows = EXPERTS ? 1 : step->rows[p.extent];
  if (threadIdx.x >= blockDim.x - 8) outputs[lane % 8] = Outputs(p, blockIdx.x * STRIP + lane % 8 * 2);
  awaitInputs();
  releaseNext();

  int inputAt = opaque(g % TOKENS * p.inputBytes + 2 * (g / TOKENS * WARPS * TILE_COLS + t * UNIT_COLS));
  int inputEnd = opaque(g % TOKENS < rows ? (g % TOKENS + 1) * p.inputBytes : 0);
  uint4 x[4];
  float c[4] = {};
  for (int first = warp; first < p.tiles; first += DEPTH * WARPS) {
    next += DEPTH * WARPS * TILE_BYTES;
#pragma unroll
    for (int slot = 0; slot < DEPTH; slot++) {
      int index = first + slot * WARPS;
      if (index >= p.tiles) break;
#pragma unroll
      for (int eight = 0; eight < 4 && slot % SHARED == 0; eight++) {
        int unit = inputAt + 2 * (index * TILE_COLS + columnOf(eight / PAIRS * PAIRS));
        x[eight] = unit < inputEnd ? reinterpret_cast<const uint4 *>(p.x + unit)[eight % PAIRS] : uint4{};
      }
      if (GROUP) awaitCopies<DEPTH - 1>(), __syncwarp();
      auto factorsOf = [&](int eight) {
        return Factors::load<STRIP>(factors[warp][slot], groupOf(t * UNIT_COLS) + groupOf(columnOf(eight)), 2 * g);
      };

      // A scale that the whole tile shares is applied to its sums, which is cheaper than to its weights.
      constexpr bool SCALED = GROUP < TILE_COLS;
      float sums[4] = {};
#pragma unroll
      for (int eight = 0; eight < 4; eight++) {
        Decoder<SCALED> upper(factorsOf(eight), 0), lower(factorsOf(eight), 1);
        uint4 a = units[slot][eight / PAIRS][0], b = units[slot][eight / PAIRS][1], in = x[eight];
        int i = eight % PAIRS;
        multiplyAdd(sums, make_uint4(upper(a.x, i), lower(b.x, i), upper(a.y, i), lower(b.y, i)), in.x, in.y);
        multiplyAdd(sums, make_uint4(upper(a.z, i), lower(b.z, i), upper(a.w, i), lower(b.w, i)), in.z, in.w);
      }
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (2 * t / TOKENS == slot % SHARED) c[i] += sums[i] * (SCALED ? 1 : factorsOf(0).scale(i / 2));
      if (GROUP) __syncwarp();
      request(slot, index + DEPTH * WARPS);
    }
  }

  __shared__ float2 sums[2][WARPS][WARP];
  sums[0][warp][lane] = make_float2(c[0], c[2]);
  sums[1][warp][lane] = make_float2(c[1], c[3]);
  __syncthreads();
  if (warp >= 2) return;
  float first = 0, second = 0;
#pragma unroll
  for (int w = 0; w < WARPS; w++) first += sums[warp][w][lane].x, second += sums[warp][w][lane].y;
#pragma unroll
  for (int distance = TOKENS / 2; distance < 4; distance *= 2)
    first += __shfl_xor_sync(ALL_LANES, first, distance), second += __shfl_xor_sync(ALL_LANES, second, distance);
  if (int token = 2 * t + warp; token < rows) outputs[g].store(p, token, first, second);
}
