// Which rows each expert multiplies in a step. The card works that out, so that a step can replay as a graph.
//
// There is a row for each token and each expert that it chose. Many rows are sorted by expert, and few stay in their
// tokens' order.

constexpr int MAX_EXPERTS = 1024; // As layout's maxExperts. A token's choices, and the groups, each fit a warp's lanes.

// Sorted rows [first, end), which all chose one expert of this rank's stack.
struct alignas(16) Run {
  int expert, first, end;
};

// The products may read these before they await their inputs, so they read past L1, which could hold another layer's.
struct alignas(16) Runs {
  int count;
  Run first; // The others follow it.

  INLINE int size() const { return __ldcg(&count); }

  INLINE Run at(int i) const {
    int4 run = __ldcg(reinterpret_cast<const int4 *>(&first) + i);
    return {run.x, run.y, run.z};
  }
};

// One of a token's experts.
struct alignas(16) Choice {
  int expert; // In this rank's stack, or -1 if another rank has it.
  int place;  // Among the expert's rows, if they are sorted.
  float weight;
};

// The counts of a sort. Between layers, all but starts are zero.
struct Tally {
  int rows[MAX_EXPERTS], starts[MAX_EXPERTS];
  unsigned finishedBlocks;
};

// One layer's routes in one step. experts.go writes this struct and the next.
struct Routes {
  Choice *choices; // [tokens, chosen]
  Runs *runs;
  Tally *tally;
  int extent, chosen;
  int runRows; // The most rows in a run, or 0 if they aren't sorted.

  INLINE int rowOf(Choice c) const { return tally->starts[c.expert] + c.place; }

  // Reads a choice past L1, as Runs does.
  INLINE Choice earlyChoice(int pair) const {
    int4 c = __ldcg(reinterpret_cast<const int4 *>(choices) + pair);
    return {c.x, c.y, __int_as_float(c.z)};
  }
};

// Where a mixture has a shared expert, its output is in the sum's place to begin with.
struct SharedExpert {
  const float *gateLogits; // Null if it has no gate.
  int stride, present;

  INLINE float weight(int token) const { return gateLogits ? sigmoid(gateLogits[u64(token) * stride]) : 1; }
};
