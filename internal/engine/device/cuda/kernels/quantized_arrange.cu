// Puts quantized weights in the order of quantized.cuh, once they have been uploaded.
#include "common.cuh"
#include "activation.cuh"
#include "routes.cuh"
#include "loads.cuh"
#include "quantized.cuh"

// Makes tiles of a matrix as it was uploaded: each row's values, then its scales,
// then its zero points. A block makes tile blockIdx.x of panel blockIdx.y. It sets
// varied unless the tile has only the scales of its first two rows, as a checkpoint with blocks of scales gives it.
KERNEL void arrangeWeights(unsigned char *to, const unsigned char *from, bool *varied) {
  awaitInputs();
  u64 tiles = gridDim.x, pitch = tiles * TILE_BYTES / TILE_ROWS;
  from += blockIdx.y * tiles * TILE_BYTES;
  to += (blockIdx.y * tiles + blockIdx.x) * TILE_BYTES;

  for (int i = threadIdx.x; i < TILE_ROWS * UNITS * 4; i += blockDim.x) {
    int t = i % 4, unit = i / 4 % UNITS, row = i / 4 / UNITS;
    const unsigned char *values = from + row * pitch + (blockIdx.x * UNITS + unit) * 16;
    unsigned word = 0;
#pragma unroll
    for (int k = 0; k < 2 * PAIRS; k++) {
      int bit = (k / 2 * 8 + 2 * t + k % 2) * BITS;
      unsigned value = BITS == 16 ? reinterpret_cast<const Narrow *>(values)[bit / 16] : values[bit / 8] >> bit % 8;
      word |= (value & (1 << BITS) - 1) << (k % 2 * 16 + k / 2 * BITS);
    }
    int line = row / STRIP * STRIP + row % 2 * 8 + row % STRIP / 2;
    reinterpret_cast<unsigned *>(to + unitAt(line, unit))[t] = word;
  }

  auto transpose = [&](int at, int size) {
    const unsigned char *first = from + tiles * at / TILE_ROWS + blockIdx.x * GROUPS * size;
    for (int i = threadIdx.x; i < GROUPS * TILE_ROWS * size; i += blockDim.x) {
      const unsigned char *column = first + i / size / TILE_ROWS * size + i % size;
      int row = i / size % TILE_ROWS;
      to[at + i] = column[row * pitch];
      if (column[row * pitch] != column[row % 2 * pitch] && !*varied) *varied = true;
    }
  };
  transpose(SCALES_AT, SCALE_BYTES);
  if (ZEROS) transpose(ZEROS_AT, 1);
}
