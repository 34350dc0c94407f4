// silu(x * gate^T) * (x * up^T) for many rows, on Hopper. cuBLAS would write both
// products out for another kernel to read back, which costs a tenth as much again.
#include "common.cuh"
#include "step.cuh"
#include "hopper.cuh"
#include "hopper_copy.cuh"

constexpr int TILE = 128; // A block takes this many rows of x, of the gate and of up.
constexpr int BOX = TILE * PANEL;
constexpr int STAGES = 4;
constexpr int MULTIPLIERS = 8; // Warps. One more does the fetching.
constexpr int BAND = 8;        // Pairs of row tiles that stay in L2 while the weights stream past.
constexpr int OUT_PITCH = TILE + 8;

struct Shared {
  Narrow stages[STAGES][3][BOX]; // x, the gate and up.
  Narrow out[MULTIPLIERS][16 * OUT_PITCH];
  Barrier filled[STAGES], drained[STAGES];
};

INLINE void syncCluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// A warp writes its 16 rows of a tile, by way of shared memory.
INLINE void storeRows(const float (&c)[2 * TILE / 8][4], Narrow *staging, Narrow *out, int stride, int rows, int cols) {
  int lane = threadIdx.x % WARP;
#pragma unroll
  for (int i = 0; i < TILE / 4; i++) {
    const float *gate = c[i / 2] + i % 2 * 2, *up = c[TILE / 8 + i / 2] + i % 2 * 2;
    *reinterpret_cast<unsigned *>(staging + (i % 2 * 8 + lane / 4) * OUT_PITCH + i / 2 * 8 + lane % 4 * 2) =
        narrowPair(gate[0] * sigmoid(gate[0]) * up[0], gate[1] * sigmoid(gate[1]) * up[1]);
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < 8; i++) {
    int row = 2 * i + lane / 16, col = lane % 16 * 8;
    if (row < rows && col < cols)
      *reinterpret_cast<uint4 *>(out + u64(row) * stride + col) =
          *reinterpret_cast<uint4 *>(staging + row * OUT_PITCH + col);
  }
  __syncwarp();
}

// Blocks stay for the whole product, in clusters of two. A pair takes
// neighbouring rows against the same weights: one fetches the gate for both,
// and the other up. out is [rows, stride], and up begins at row stride of weight.
KERNEL __cluster_dims__(2, 1, 1)
    __launch_bounds__((MULTIPLIERS + 1) * WARP, 1) void swiglu(const Step *step, int extent, Narrow *out, int stride,
                                                               const __grid_constant__ TensorMap x,
                                                               const __grid_constant__ TensorMap weight, int depth) {
  extern __shared__ __align__(1024) uint4 memory[];
  Shared &shared = *reinterpret_cast<Shared *>(memory);
  int warp = __shfl_sync(ALL_LANES, threadIdx.x / WARP, 0), lane = threadIdx.x % WARP, twin = blockIdx.x % 2;
  if (threadIdx.x < STAGES) {
    shared.filled[threadIdx.x].init(1), shared.drained[threadIdx.x].init(2 * MULTIPLIERS);
    publishBarriers();
  }
  syncCluster();
  int rows = step->rows[extent], down = (rows + 2 * TILE - 1) / (2 * TILE), across = (stride + TILE - 1) / TILE;
  awaitInputs();

  auto eachTile = [&](auto visit) {
    for (int i = blockIdx.x / 2; i < down * across; i += gridDim.x / 2) {
      int top = i / (BAND * across) * BAND, height = min(BAND, down - top), j = i - top * across;
      visit(((top + j % height) * 2 + twin) * TILE, j / height * TILE);
    }
  };
  unsigned turn = 0; // Counts the uses of the stages.
  if (warp < MULTIPLIERS) {
    auto release = [&](unsigned used) {
      if (lane < 2) shared.drained[used % STAGES].arriveIn(lane);
    };
    float c[2 * TILE / 8][4] = {};
    eachTile([&](int row, int col) {
      for (int k = 0; k < depth; k += PANEL, turn++) {
        auto &stage = shared.stages[turn % STAGES];
        u64 left = operand(stage[0] + warp / 4 * 64 * PANEL), right = operand(stage[1]);
        shared.filled[turn % STAGES].await(turn / STAGES % 2);
        beginProducts();
#pragma unroll
        for (int i = 0; i < PANEL; i += 16) multiply256(c, left + shifted(i), right + shifted(i), k + i > 0);
        commitProducts();
        awaitProducts<1>();
        if (k > 0) release(turn - 1);
      }
      awaitProducts<0>();
      pin(c);
      release(turn - 1);
      row += warp * 16;
      storeRows(c, shared.out[warp], out + u64(row) * stride + col, stride, rows - row, stride - col);
      pin(c);
    });
  } else if (lane == 0) {
    eachTile([&](int row, int col) {
      for (int k = 0; k < depth; k += PANEL, turn++) {
        auto &stage = shared.stages[turn % STAGES];
        Barrier &filled = shared.filled[turn % STAGES];
        shared.drained[turn % STAGES].await(turn / STAGES % 2 ^ 1);
        filled.expect(sizeof stage);
        fetch(stage[0], x, row, k, filled);
        fetchForBoth(stage[1 + twin], weight, twin * stride + col, k, filled);
      }
    });
  }
  __syncwarp();
  syncCluster(); // Neither block leaves while the other may still signal it.
}
