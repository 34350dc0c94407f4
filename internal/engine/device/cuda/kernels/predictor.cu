// The kernels around the passes of a head that drafts. device.Predictor says what those do.
#include "sample.cuh"

// Sets out to columns [first, first + count) of left and right, which lie side by side and have cols each.
KERNEL void join(const Step *step, Narrow *out, int outStride, const float *left, const float *right, int stride,
                 int cols, int first, int count) {
  releaseNext();
  awaitInputs();
  u64 row = blockIdx.x;
  if (row >= step->rows[PER_TOKEN]) return;
  left += row * stride, right += row * stride, out += row * outStride;
#pragma unroll 8
  for (int col = blockIdx.y * blockDim.x + threadIdx.x; col < count; col += gridDim.y * blockDim.x)
    out[col] = narrow(first + col < cols ? left[first + col] : right[first + col - cols]);
}

// What follows one of a step's tokens. predictor.go writes the same struct.
struct Sequel {
  int token;     // Unless an output samples it.
  int output;    // That output, or -1.
  int slot;      // Its sequence's.
  int continues; // The output after it is that of a guess in the same draft.
};

// Turns a step that has sampled into the head's pass over it, with a thread for each token. Of a sequence's
// outputs, the last that stands gets the sequence's slot, and the others none.
KERNEL void follow(const Step *step, const Sequel *sequels) {
  awaitInputs();
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= step->rows[PER_TOKEN]) return;
  Sequel sequel = sequels[row];
  if (sequel.output >= 0) {
    const Result *result = step->results + sequel.output;
    sequel.token = result[0].chosen.token;
    bool last = sequel.token >= 0 && (!sequel.continues || result[1].chosen.token < 0);
    const_cast<Output *>(step->outputs)[sequel.output].slot = last ? sequel.slot : -1;
  }
  const_cast<Token *>(step->tokens)[row].id = max(sequel.token, 0);
}

// Copies the row of each output that samples for a slot to that slot's.
KERNEL void keep(const Step *step, float *kept, const float *output, int stride) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x, col = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (row >= step->rows[PER_OUTPUT] || col >= stride) return;
  int slot = step->outputs[row].target < 0 ? step->outputs[row].slot : -1;
  if (slot >= 0) Eight(output + u64(row) * stride + col).store(kept + u64(slot) * stride + col);
}

// Copies the row of each output's slot to both buffers.
KERNEL void recall(const Step *step, const float *kept, float *hidden, float *output, int stride) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x, col = (blockIdx.y * blockDim.x + threadIdx.x) * 8;
  if (row >= step->rows[PER_OUTPUT] || col >= stride) return;
  Eight values(kept + u64(step->outputs[row].slot) * stride + col);
  values.store(hidden + u64(row) * stride + col);
  values.store(output + u64(row) * stride + col);
}

// Writes the logit and the id of the best of the tokens [firstID, firstID + ids) to the rank's own
// pair in a row of zeros. The sum of the ranks' rows then has every rank's pair, exactly.
KERNEL __launch_bounds__(THREADS) void nominate(const Step *step, float2 *term, int pairs, int rank,
                                                const float *logits, int stride, int firstID, int ids) {
  releaseNext();
  awaitInputs();
  if (blockIdx.x >= step->rows[PER_OUTPUT]) return;
  u64 best = Row{logits + u64(blockIdx.x) * stride, ids}.best(~u64(0));
  float2 nominee = ids ? make_float2(valueOf(best >> 32), firstID + idOf(best)) : make_float2(MINUS_INFINITY, 0);
  for (int pair = threadIdx.x; pair < pairs; pair += THREADS)
    term[blockIdx.x * pairs + pair] = pair == rank ? nominee : make_float2(0, 0);
}

// Makes the best of the ranks' nominees each row's token, with a thread for each. The terms lie termStride pairs apart.
KERNEL void elect(const Step *step, const float2 *terms, int termCount, int termStride, int pairs, int ranks,
                  int *lastSampled) {
  releaseNext();
  awaitInputs();
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= step->rows[PER_OUTPUT]) return;
  u64 best = 0;
  for (int rank = 0; rank < ranks; rank++) {
    float logit = 0, id = 0;
    for (int term = 0; term < termCount; term++) {
      float2 pair = terms[u64(term) * termStride + row * pairs + rank];
      logit += pair.x, id += pair.y;
    }
    best = max(best, standing(int(id), logit));
  }
  lastSampled[step->tokens[row].slot] = idOf(best);
}
