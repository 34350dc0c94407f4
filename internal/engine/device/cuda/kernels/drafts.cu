// The kernels before and after a step with drafts. drafts.go says how they work with the rest.
#include "sample.cuh"

// One token of a draft. A draft's guesses are in a row, and so are their outputs.
struct Guess {
  int output; // The one that samples after it, for the guess's own slot.
  int owner;  // Its sequence's slot.
  int place;  // In its draft.
  int token;  // openDrafts fills it in, since sampling overwrites what a pending one stands for.
  int forced; // As in device.Draft.
};

// A block gives a guess's slot the history that its sequence will have if that guess is accepted.
KERNEL __launch_bounds__(THREADS) void openDrafts(const Step *step, Guess *guesses, int, Seen *histories, int stride,
                                                  const int *lastSampled) {
  awaitInputs();
  Guess &guess = guesses[blockIdx.x];
  Output output = step->outputs[guess.output];
  auto tokenAt = [&](int row) {
    Token token = step->tokens[row];
    return token.id < 0 ? lastSampled[token.slot] : token.id;
  };
  if (threadIdx.x == 0) guess.token = tokenAt(output.row);
  Seen *seen = historyOf(output, histories, stride);
  if (!seen) return;
  const uint4 *owners = reinterpret_cast<const uint4 *>(histories + u64(guess.owner) * stride);
  for (int i = threadIdx.x; i < stride / 8; i += THREADS) reinterpret_cast<uint4 *>(seen)[i] = owners[i];
  __syncthreads();
  for (int back = 0; back <= guess.place && threadIdx.x == 0; back++)
    if (Seen &entry = seen[tokenAt(output.row - back)]; (entry & MAX_COUNT) < MAX_COUNT) entry++;
}

// The thread of a draft's first guess takes its sequence past those that were right, and rejects the other results.
KERNEL void acceptDrafts(const Step *step, const Guess *guesses, int count, Seen *histories, int stride,
                         int *lastSampled) {
  awaitInputs();
  int first = blockIdx.x * blockDim.x + threadIdx.x;
  if (first >= count || guesses[first].place > 0) return;
  bool accepted = true;
  for (int i = first; i < count && guesses[i].place == i - first; i++) {
    Guess guess = guesses[i];
    accepted = accepted && (guess.forced ? guess.place + 1 < guess.forced : lastSampled[guess.owner] == guess.token);
    if (!accepted) {
      step->results[guess.output].chosen.token = -1;
      continue;
    }
    Output output = step->outputs[guess.output];
    int token = lastSampled[output.slot];
    output.slot = guess.owner;
    remember(output, token, historyOf(output, histories, stride), lastSampled);
  }
}
