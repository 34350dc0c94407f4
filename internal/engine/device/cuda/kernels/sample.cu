// The kernels that choose tokens, on one card or on several. sample.cuh says how.
#include "sample.cuh"

// Rebuilds one slot's history.
KERNEL __launch_bounds__(THREADS) void setHistory(const Step *step, Seen *histories, int stride) {
  awaitInputs();
  History history = step->histories[blockIdx.x];
  Seen *seen = histories + u64(history.slot) * stride;
  const int *prompt = step->historyTokens + history.first, *output = prompt + history.prompt;
  for (int id = threadIdx.x; id < stride; id += THREADS) seen[id] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < history.prompt; i += THREADS) seen[prompt[i]] = IN_PROMPT;
  __syncthreads();
  for (int i = 0; i < history.output; i++) { // Each token belongs to one thread.
    int id = output[i];
    if (id % THREADS == threadIdx.x && (seen[id] & MAX_COUNT) < MAX_COUNT) seen[id]++;
  }
}

// Answers the outputs of a step in which none has a mask.
KERNEL __launch_bounds__(THREADS) void sample(const Step *step, float *logits, int stride, int vocab, Seen *histories,
                                              const unsigned *masks, int *lastSampled, Result *cardResults, int first,
                                              int count) {
  answer<false>(step, logits, stride, vocab, histories, masks, lastSampled, cardResults, first, count);
}

// The rest is for several cards, each with a share of the vocabulary. sample.go says how they work together.

// For each plainly greedy output, finds the standing of the best of the tokens [firstID, firstID + ids).
// That is 0 if its mask allows none of them. With keep, standings has that of another share of this card's, and the
// better one stays.
KERNEL __launch_bounds__(THREADS) void bestOfShare(const Step *step, float *logits, int stride, int firstID, int ids,
                                                   Seen *histories, int historyStride, const unsigned *masks, int vocab,
                                                   u64 *standings, int keep) {
  awaitInputs();
  if (blockIdx.x >= step->rows[PER_OUTPUT]) return;
  Output output = step->outputs[blockIdx.x];
  if (output.whole >= 0) return;
  logits += u64(blockIdx.x) * stride;
  for (int i = threadIdx.x; i < output.biases; i += THREADS) {
    Bias bias = step->biases[output.firstBias + i];
    if (bias.token >= firstID && bias.token < firstID + ids) logits[bias.token - firstID] += bias.value;
  }
  __syncthreads();
  const Seen *seen = historyOf(output, histories, historyStride);
  Row row{logits, ids, seen, output.repetition, output.frequency, output.presence, maskOf(output, masks, vocab)};
  u64 best = 0;
#pragma unroll 8
  for (int i = threadIdx.x; i < ids; i += THREADS) {
    u64 s = standing(firstID + i, row.adjust(logits[i], seen ? seen[firstID + i] : 0));
    best = max(best, row.allowed(firstID + i) & 1 ? s : 0);
  }
  best = acrossBlock(best, u64(0), Greatest());
  if (threadIdx.x == 0) standings[blockIdx.x] = keep ? max(standings[blockIdx.x], best) : best;
}

// Copies the share's logits of each output that needs a whole row to row `whole` of out.
KERNEL void packShare(const Step *step, float *out, int outStride, const float *logits, int stride, int ids) {
  awaitInputs();
  int whole = blockIdx.x < step->rows[PER_OUTPUT] ? step->outputs[blockIdx.x].whole : -1;
  if (whole < 0) return;
  out += u64(whole) * outStride, logits += u64(blockIdx.x) * stride;
#pragma unroll 4
  for (int i = blockIdx.y * blockDim.x + threadIdx.x; i < ids; i += gridDim.y * blockDim.x) out[i] = logits[i];
}

// Answers the outputs, with a thread for each. Every card has sent a message, which holds
// its best standing for each of `standings` rows, and then the results of the whole rows that it sampled.
KERNEL void commit(const Step *step, const char *messages, int messageBytes, int cards, int standings, int perCard,
                   Seen *histories, int stride, int *lastSampled) {
  awaitInputs();
  int row = blockIdx.x * blockDim.x + threadIdx.x;
  if (row >= step->rows[PER_OUTPUT]) return;
  Output output = step->outputs[row];
  auto from = [&](int card) { return reinterpret_cast<const u64 *>(messages + u64(card) * messageBytes); };
  int token;
  if (output.whole < 0) {
    u64 best = 0;
    for (int card = 0; card < cards; card++) best = max(best, from(card)[row]);
    token = idOf(best);
  } else {
    const Result &result =
        reinterpret_cast<const Result *>(from(output.whole / perCard) + standings)[output.whole % perCard];
    if (output.top >= 0) step->results[row] = result;
    token = result.chosen.token;
  }
  step->results[row].chosen.token = token;
  if (output.target < 0) remember(output, token, historyOf(output, histories, stride), lastSampled);
}
