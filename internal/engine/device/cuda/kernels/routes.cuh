// Which rows each expert multiplies in a step. The card works that out, so that a step can replay as a graph.
//
// There is a row for each token and each expert that it chose. Many rows are sorted by expert, and few stay in their
// tokens' order.

// Rows [first, end), which all chose one expert of this rank's stack.
struct alignas(16) Run {
  int expert; // Where rows aren't sorted, it is -1 for another rank's.
  int first, end;
  int token; // Only where rows aren't sorted, so that each is a run.
};

// The products may read these before they await their inputs, so they read past L1, which could hold another layer's.
struct alignas(16) Runs {
  int count;
  Run first; // The others follow it.

  INLINE int size() const { return __ldcg(&count); }

  INLINE Run at(int i) const {
    int4 run = __ldcg(reinterpret_cast<const int4 *>(&first) + i);
    return {run.x, run.y, run.z, run.w};
  }
};
