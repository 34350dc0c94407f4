// A Delta layer for the decoded tokens of a step with drafts.
#include "common.cuh"
#include "delta.cuh"
#include "delta_decode.cuh"

KERNEL __launch_bounds__(THREADS, 1) void deltaVerify(const Chunking *chunking, Delta d) {
  releaseNext();
  decodeHead<true>(chunking, d, blockIdx.x);
}
