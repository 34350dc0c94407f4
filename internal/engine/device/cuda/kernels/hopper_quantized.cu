// A linear layer for many rows of x, on Hopper: a quantized one, a stack's, or a 16-bit one that memory bounds.
#include "common.cuh"
#include "step.cuh"
#include "activation.cuh"
#include "hopper.cuh"
#include "hopper_copy.cuh"
#include "hopper_tokens.cuh"
#include "loads.cuh"
#include "routes.cuh"
#include "quantized.cuh"
#include "quantized_tiling.cuh"

// The largest tilings have sums enough to need the fetching warps' registers. Only whole teams of four can give them
// up.
constexpr bool CROWDED = TOKENS * PANELS * (SCALE_SUMS ? 2 : 1) > 128;
constexpr int THREADS = (MULTIPLIERS + 4) * WARP;

struct Shared {
  Stage stages[STAGES];
  Barrier filled[STAGES], drained[STAGES];
};

// Starts a team's products for one stage. It calls finished once the products of the stage before have ended.
template <class Finished>
INLINE void multiplyStage(Sums (&c)[PANELS], const Stage &stage, int team, bool gated, Finished finished) {
  u64 x = operand(stage.x);
  Strip strips[PANELS];
#if FP8_INPUTS
  Sums sums[SCALE_SUMS ? PANELS : 1];
  beginProducts();
#pragma unroll
  for (int k = 0; k < TILE_COLS; k += 32)
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++)
      multiplyFP8(SCALE_SUMS ? sums[panel] : c[panel], operand(stage.tiles[team * PANELS + panel]) + k / 16, x + k / 16,
                  !SCALE_SUMS || k > 0);
  commitProducts();
  awaitProducts<1>();
  finished();
#pragma unroll
  for (int panel = 0; panel < PANELS && SCALE_SUMS; panel++) {
    strips[panel].loadFactors(stage.tiles[team * PANELS + panel]);
    awaitProducts<0>();
    pin(sums[panel]);
    strips[panel].addScaled(c[panel], sums[panel]);
  }
#else
  // The threads decode each batch of columns while the tensor cores multiply the one before. A product reads its left
  // side from the registers until it ends, and nothing guards those. 16-bit words are the left side as they are, so
  // each is loaded only with its batch: the last batch of the stage before may still be running.
  constexpr int STEPS = 4 / PANELS;
  const auto *tiles = stage.tiles + team * PANELS;
#pragma unroll
  for (int panel = 0; panel < PANELS && VALUES != PLAIN; panel++) strips[panel].load(tiles[panel]);
#pragma unroll
  for (int first = 0; first < TILE_COLS; first += 16 * STEPS) {
    uint4 a[STEPS][PANELS];
#pragma unroll
    for (int i = 0; i < STEPS * PANELS; i++) {
      int panel = i % PANELS, col = first + i / PANELS * 16;
      pin(a[i / PANELS][panel] =
              VALUES == PLAIN ? Strip::loadWord(tiles[panel], gated, col / 16) : strips[panel].decode(col));
    }
    beginProducts();
#pragma unroll
    for (int i = 0; i < STEPS * PANELS; i++) {
      int col = first + i / PANELS * 16;
      multiplyHeld(c[i % PANELS], a[i / PANELS][i % PANELS], x + shifted(col / PANEL * BOX_BYTES / 2 + col % PANEL));
    }
    commitProducts();
    awaitProducts<1>();
    if (first == 0) finished();
  }
#endif
}

// Starts to copy a tile of a matrix that is IN_ROWS, whose map has boxes of half a panel.
INLINE void fetchRows(unsigned char *to, const TensorMap &weights, const Product &p, int panel, int index,
                      Barrier &filled) {
  constexpr int HALF = TILE_ROWS / 2;
  int first = min(panel, p.panels - 1) * (p.up ? HALF : TILE_ROWS), second = first + (p.up ? p.up : HALF);
#pragma unroll
  for (int i = 0; i < 4; i++)
    fetchWeights(to + i % 2 * TILE_BYTES / 2 + i / 2 * HALF * 128, weights, i / 2 ? second : first,
                 index * TILE_COLS + i % 2 * PANEL, filled);
}

// One warp fetches the weights, which needn't wait for the kernel ahead, and another fetches x.
KERNEL __launch_bounds__(THREADS, 1) void multiply(const Step *step, Product p, const __grid_constant__ TensorMap x,
                                                   const __grid_constant__ TensorMap weights) {
  extern __shared__ __align__(1024) uint4 memory[];
  Shared &shared = *reinterpret_cast<Shared *>(memory);
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP, rows = step->rows[p.extent];
  if (threadIdx.x < STAGES) {
    shared.filled[threadIdx.x].init(2), shared.drained[threadIdx.x].init(MULTIPLIERS);
    publishBarriers();
  }
  __syncthreads();

  if (warp < MULTIPLIERS) {
    if (CROWDED) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    awaitInputs();
    releaseNext();
    Turn<STAGES> turn{};
    eachItem(p, rows, [&](const Product &p, Item item) {
      Epilogue epilogue(p, item);
      Sums c[PANELS] = {};
      int used = -1;
      auto release = [&] {
        if (lane == 0 && used >= 0) shared.drained[used].arrive();
      };
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++) pin(c[panel]);
      for (int index = item.from; index < item.to; index++) {
        shared.filled[turn.stage].await(turn.phase);
        multiplyStage(c, shared.stages[turn.stage], warp / 4, p.up, release);
        used = turn.stage;
        turn.advance();
      }
      awaitProducts<0>();
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++) pin(c[panel]);
      release();
      epilogue.finish(p, item, c);
    });
  } else {
    if (CROWDED) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (lane > 0 || warp > MULTIPLIERS + 1) return;
    bool inputs = warp > MULTIPLIERS;
    if (inputs) prefetchMap(x), awaitInputs();
    Turn<STAGES> turn{0, 1};
    eachItem(p, rows, [&](const Product &p, Item item) {
      for (int index = item.from; index < item.to; index++, turn.advance()) {
        Stage &stage = shared.stages[turn.stage];
        Barrier &filled = shared.filled[turn.stage];
        shared.drained[turn.stage].await(turn.phase);
        filled.expect(inputs ? BOXES * BOX_BYTES : BLOCK_PANELS * TILE_BYTES);
#pragma unroll
        for (int box = 0; box < BOXES && inputs; box++)
          fetch(stage.x[box], x, item.token, (index * BOXES + box) * PANEL, filled);
#pragma unroll
        for (int panel = 0; panel < BLOCK_PANELS && !inputs; panel++) {
          if (IN_ROWS)
            fetchRows(stage.tiles[panel], weights, p, item.panel + panel, index, filled);
          else
            fetchWeights(stage.tiles[panel], item.tile(p, panel, index), TILE_BYTES, filled);
        }
      }
    });
    if (inputs || !p.readAhead.bytes) return;
    constexpr int LAST_STAGES = 2; // Any sooner, the next product's weights would hold up this one's.
    for (int i = LAST_STAGES; i < STAGES; i++, turn.advance()) shared.drained[turn.stage].await(turn.phase);
    p.readAhead.start();
  }
}
