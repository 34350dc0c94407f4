// One step's batch as the kernels see it. encode.go writes the same structs.
//
// A graph is replayed for batches of several sizes, so a grid may be larger
// than its work. Kernels take the true counts from here.

constexpr int MAX_TOP = 20;

struct Token {
  int id; // Negative for the token last sampled for the slot.
  int slot;
  int position;
  int longRotary;
};

struct Output {
  int row, slot;
  int target; // The token to score, or -1 to sample one.
  int top;    // How many alternatives to report, or -1 for no logprobs.
  int firstBias, biases;
  int mask; // Its place among the masked outputs, or -1.
  int topK;
  int whole; // Its place among the outputs that need a whole row of logits, or -1 if it is plainly greedy.
  float repetition, frequency, presence, temperature, minP, topP, draw;
};

struct Bias {
  int token;
  float value;
};

struct History {
  int slot, first, prompt, output; // Counts of tokens in Step::historyTokens, from first on.
};

struct Candidate {
  int token;
  float logprob;
};

struct Result {
  Candidate chosen;
  int rank;
  Candidate top[MAX_TOP];
};

enum Extent { PER_TOKEN, PER_OUTPUT };

struct Step {
  int rows[2]; // By Extent.
  const Token *tokens;
  const Output *outputs;
  Bias *biases;
  const History *histories;
  const int *historyTokens;
  Result *results;       // In host memory.
  const int *tokenTypes; // Null if all are 0.
};
