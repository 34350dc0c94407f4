// A Delta layer for a step that only decodes.
#include "common.cuh"
#include "delta.cuh"
#include "delta_decode.cuh"

KERNEL __launch_bounds__(THREADS, 2) void deltaDecode(const Chunking *chunking, Delta d) {
  decodeHead(chunking, d, blockIdx.x);
}
