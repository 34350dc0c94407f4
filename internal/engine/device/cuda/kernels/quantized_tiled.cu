// A quantized linear layer for many rows of x, on any card.
#include "common.cuh"
#include "step.cuh"
#include "activation.cuh"
#include "loads.cuh"
#include "routes.cuh"
#include "quantized.cuh"
#include "quantized_tiling.cuh"

constexpr int THREADS = MULTIPLIERS * WARP;

// Where a unit of x lies in its box.
INLINE int inputAt(unsigned line, unsigned unit) { return line * 128 + (unit ^ line % 8) * 16; }

INLINE void fetch(Stage &stage, const Product &p, const Item &item, int index) {
#pragma unroll
  for (int panel = 0; panel < BLOCK_PANELS; panel++)
    for (int at = threadIdx.x * 16; at < TILE_BYTES; at += THREADS * 16)
      copyAsync(stage.tiles[panel] + at, item.tile(p, panel, index) + at, true);
  for (int i = threadIdx.x; i < BOXES * TOKENS * 8; i += THREADS) {
    int unit = i % (BOXES * 8), line = i / (BOXES * 8), at = index * BOXES * 128 + unit * 16;
    bool real = item.token + line < item.end && at < p.inputBytes;
    copyAsync(stage.x[unit / 8] + inputAt(line, unit % 8),
              real ? p.x + u64(item.token + line) * p.inputBytes + at : p.x, real);
  }
}

// multiplyAdd, or its twin for 32 columns of FP8.
INLINE void multiplyInputs(float (&c)[4], uint4 a, unsigned b0, unsigned b1) {
#if FP8_INPUTS
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, "
      "%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
#else
  multiplyAdd(c, a, b0, b1);
#endif
}

INLINE void multiplyStage(Sums (&c)[PANELS], const Stage &stage) {
  int lane = threadIdx.x % WARP;
  Strip strips[PANELS];
#pragma unroll
  for (int panel = 0; panel < PANELS; panel++)
    strips[panel].load(stage.tiles[threadIdx.x / (4 * WARP) * PANELS + panel]);
  Sums sums[PANELS] = {};
#pragma unroll
  for (int k = 0; k < BOXES * 4; k++) { // Each takes 32 bytes of every line of x.
    uint4 a[PANELS];
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++)
      a[panel] = FP8_INPUTS ? strips[panel].words[k] : strips[panel].decode(16 * k);
#pragma unroll
    for (int n = 0; n < TOKENS / 8; n += 2) {
      uint4 b = loadMatrices(stage.x[k / 4] + inputAt(8 * n + lane / 16 * 8 + lane % 8, k % 4 * 2 + lane / 8 % 2));
#pragma unroll
      for (int panel = 0; panel < PANELS; panel++) {
        Sums &to = SCALE_SUMS ? sums[panel] : c[panel];
        multiplyInputs(to[n], a[panel], b.x, b.y), multiplyInputs(to[n + 1], a[panel], b.z, b.w);
      }
    }
  }
#pragma unroll
  for (int panel = 0; panel < PANELS && SCALE_SUMS; panel++) strips[panel].addScaled(c[panel], sums[panel]);
}

// All of the threads fetch, a few stages ahead of the one that they multiply.
KERNEL __launch_bounds__(THREADS) void multiply(const Step *step, Product p) {
  extern __shared__ __align__(1024) uint4 memory[];
  Stage *stages = reinterpret_cast<Stage *>(memory);
  int rows = step->rows[p.extent];
  awaitInputs();
  releaseNext();
  eachItem(p, rows, [&](const Product &p, Item item) {
    Sums c[PANELS] = {};
    for (int index = item.from - (STAGES - 1); index < item.to; index++) {
      awaitCopies<STAGES - 2>();
      __syncthreads();
      if (int ahead = index + STAGES - 1; ahead < item.to) fetch(stages[ahead % STAGES], p, item, ahead);
      commitCopies();
      if (index >= item.from) multiplyStage(c, stages[index % STAGES]);
    }
    Epilogue(p, item).finish(p, item, c);
  });
}
