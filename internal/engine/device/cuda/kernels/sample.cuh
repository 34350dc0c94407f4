// Sampling and scoring, a block to a row of logits. Nothing is sorted: top-k
// and top-p are thresholds, found by radix selection. Probabilities are summed
// as integers, so the result doesn't depend on the order that threads arrive in.
#include "common.cuh"
#include "step.cuh"

constexpr int THREADS = 1024;

// A slot's history has an entry for each token: its count in the output, and this flag.
typedef unsigned short Seen;
constexpr Seen IN_PROMPT = 0x8000, MAX_COUNT = 0x7fff;

// Integers that are ordered as the floats are.
INLINE unsigned keyOf(float x) {
  unsigned bits = __float_as_uint(x + 0.f); // Which makes -0 equal to 0.
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
INLINE float valueOf(unsigned key) { return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key); }

// Orders tokens by logit, and then by lowest id.
INLINE u64 standing(int id, float x) { return u64(keyOf(x)) << 32 | unsigned(~id); }
INLINE int idOf(u64 standing) { return ~unsigned(standing); }

// A row of logits, with the penalties applied as it is read if there is a history.
// If there is a mask, the tokens that it forbids are never visited.
struct Row {
  const float *logits;
  int vocab;
  const Seen *seen;
  float repetition, frequency, presence;
  const unsigned *mask;

  // The mask's bits from id's on, to the end of its word.
  INLINE unsigned allowed(int id) const { return mask ? mask[unsigned(id) / 32] >> unsigned(id) % 32 : ~0u; }

  INLINE float adjust(float x, Seen entry) const {
    if (entry) x = x > 0 ? x / repetition : x * repetition;
    if (entry & MAX_COUNT) x = x - frequency * (entry & MAX_COUNT) - presence;
    return fmaxf(x, MINUS_INFINITY); // A NaN is never chosen.
  }

  // Visits ids from, from + step and so on below to, each with the three that follow it. Both are multiples of 4.
  template <class Visit> INLINE void each(int from, int to, int step, Visit visit) const {
    constexpr int BATCH = 4; // Loads in flight.
    for (int base = from; base < to; base += BATCH * step) {
      float4 x[BATCH];
      ushort4 s[BATCH] = {};
      unsigned bits[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        if (base + i * step >= to) continue;
        x[i] = *reinterpret_cast<const float4 *>(logits + base + i * step);
        if (seen) s[i] = *reinterpret_cast<const ushort4 *>(seen + base + i * step);
        bits[i] = allowed(base + i * step);
      }
#pragma unroll
      for (int i = 0; i < BATCH; i++) {
        int id = base + i * step;
        if (id >= to) continue;
        if (seen)
          x[i] = make_float4(adjust(x[i].x, s[i].x), adjust(x[i].y, s[i].y), adjust(x[i].z, s[i].z),
                             adjust(x[i].w, s[i].w));
        float values[] = {x[i].x, x[i].y, x[i].z, x[i].w};
#pragma unroll
        for (int j = 0; j < 4; j++)
          if (id + j < to && bits[i] >> j & 1) visit(id + j, fmaxf(values[j], MINUS_INFINITY));
      }
    }
  }

  template <class Visit> INLINE void each(Visit visit) const { each(threadIdx.x * 4, vocab, THREADS * 4, visit); }

  // The standing of the best token. A thread meets its ids in rising order, so it can compare the logits alone.
  __device__ u64 best() const {
    float top = __int_as_float(-1); // A NaN, which even minus infinity replaces.
    int at = -1;
    each([&](int id, float x) {
      if (!(x <= top)) top = x, at = id;
    });
    return acrossBlock(at < 0 ? 0 : standing(at, top), u64(0), Greatest());
  }

  // The standing of the best token below limit.
  __device__ u64 best(u64 limit) const {
    u64 mine = 0;
    each([&](int id, float x) {
      u64 s = standing(id, x);
      if (s < limit && s > mine) mine = s;
    });
    return acrossBlock(mine, u64(0), Greatest());
  }
};

// Lays the threads' weights end to end, and finds whose covers a point.
struct Found {
  int thread;
  u64 beyond; // How far into that thread's weight the point is.
};

// point(total) must be below the total, unless that is 0.
template <class Point> INLINE Found locate(u64 weight, Point point) {
  __shared__ u64 warps[WARP];
  __shared__ Found found;
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  u64 end = weight;
#pragma unroll
  for (int distance = 1; distance < WARP; distance *= 2) {
    u64 earlier = __shfl_up_sync(ALL_LANES, end, distance);
    if (lane >= distance) end += earlier;
  }
  __syncthreads();
  if (lane == WARP - 1) warps[warp] = end;
  if (threadIdx.x == 0) found = Found{};
  __syncthreads();
  end += acrossLanes(lane < warp ? warps[lane] : 0, Plus());
  u64 at = point(acrossLanes(warps[lane], Plus()));
  if (at >= end - weight && at < end) found = Found{int(threadIdx.x), at - (end - weight)};
  __syncthreads();
  return found;
}

// A weight is at most 2^(2 * DIGIT). Shared memory adds only 32 bits atomically,
// so each bin sums the two digits apart, which leaves room for 2^19 tokens.
constexpr int DIGIT = 13;

// Lays the tokens' weights end to end, best first, and returns the logit of the
// token that covers point(total). Each round settles ten bits of its key, or the last two.
template <class Weigh, class Point> INLINE float threshold(const Row &row, Weigh weigh, Point point) {
  __shared__ unsigned high[THREADS], low[THREADS];
  unsigned prefix = 0, known = 0; // Of the inverted key, so that the best come first.
  u64 beyond = 0;
#pragma unroll 1
  for (int shift = 22; known != ~0u; shift = max(shift - 10, 0)) {
    high[threadIdx.x] = low[threadIdx.x] = 0;
    __syncthreads();
    row.each([&](int, float x) {
      unsigned key = ~keyOf(x);
      if ((key & known) != prefix) return;
      unsigned weight = weigh(x), bin = (key >> shift) % THREADS;
      if (weight >> DIGIT) atomicAdd(&high[bin], weight >> DIGIT);
      if (weight % (1 << DIGIT)) atomicAdd(&low[bin], weight % (1 << DIGIT));
    });
    __syncthreads();
    Found found = locate((u64(high[threadIdx.x]) << DIGIT) + low[threadIdx.x],
                         [&](u64 total) { return known ? beyond : point(total); });
    prefix |= unsigned(found.thread) << shift, known |= unsigned(THREADS - 1) << shift, beyond = found.beyond;
  }
  return valueOf(~prefix);
}

// Lays the tokens' weights end to end, by id, and returns the one that covers a share of them.
template <class Weigh> INLINE int draw(const Row &row, Weigh weigh, float share) {
  __shared__ int drawn;
  int lane = threadIdx.x % WARP, run = (row.vocab + THREADS * WARP * 4 - 1) / (THREADS * WARP * 4) * 4;
  int segment = (row.vocab + WARP * 4 - 1) / (WARP * 4) * 4;
  auto sum = [&](int from, int to, int step) {
    u64 total = 0;
    row.each(from, min(to, row.vocab), step, [&](int, float x) { total += weigh(x); });
    return total;
  };
  // Narrow it to a warp's segment, then to a thread's run, then to a token.
  int start = threadIdx.x / WARP * segment;
  u64 mine = acrossLanes(sum(start + lane * 4, start + segment, WARP * 4), Plus());
  Found found = locate(lane == 0 ? mine : 0, [&](u64 total) { return u64(double(share) * total); });
  int winner = found.thread / WARP;
  u64 beyond = found.beyond;
  start = winner * segment + threadIdx.x * run;
  int end = min(min(start + run, (winner + 1) * segment), row.vocab);
  found = locate(sum(start, end, 4), [&](u64) { return beyond; });
  if (threadIdx.x == found.thread) {
    u64 passed = 0;
    row.each(start, end, 4, [&](int id, float x) {
      if (passed <= found.beyond) drawn = id;
      passed += weigh(x);
    });
  }
  __syncthreads();
  return drawn;
}

// Unless it chooses greedily, it sets least to the least logit that the rules keep.
INLINE int choose(const Row &row, const Output &output, float &least) {
  u64 best = row.best();
  float top = valueOf(best >> 32);
  if (output.temperature == 0 || !isfinite(top)) return idOf(best);

  float scale = LOG2_E / output.temperature;
  least = top + log2f(output.minP) / scale;
  auto odds = [&](float x) { return x >= least ? fastExp2((x - top) * scale) : 0; };
  if (output.topK > 0 && output.topK < row.vocab)
    least = fmaxf(least, threshold(row, [](float) { return 1u; }, [&](u64 n) { return min(u64(output.topK), n) - 1; }));
  if (output.topP < 1)
    least = fmaxf(least, threshold(
                             row, [&](float x) { return __float2uint_rn(odds(x) * (1 << 2 * DIGIT)); },
                             [&](u64 total) { return u64(fmax(ceil(double(output.topP) * total), 1.)) - 1; }));
  return draw(row, [&](float x) { return __float2ull_rn(odds(x) * 0x1p32f); }, output.draw);
}

// Chooses as choose does from a row with these logits, and leaves in them those that the token was drawn from.
// The penalties are applied once and stored, so that rounding can't put a token on both sides of the least.
INLINE int chooseAndProcess(float *logits, Row row, const Output &output) {
  for (int id = threadIdx.x; id < row.vocab; id += THREADS)
    logits[id] = row.allowed(id) & 1 ? row.adjust(logits[id], row.seen ? row.seen[id] : 0) : MINUS_INFINITY;
  row.seen = nullptr;
  __syncthreads();
  float least = MINUS_INFINITY;
  int token = choose(row, output, least);
  __syncthreads();
  if (output.temperature != 0)
    for (int id = threadIdx.x; id < row.vocab; id += THREADS)
      logits[id] = logits[id] >= least ? logits[id] / output.temperature : MINUS_INFINITY;
  return token;
}

// With AS_LOGITS, it reports the logits themselves in place of logprobs.
template <bool AS_LOGITS> INLINE void report(const Row &row, int token, int alternatives, Result &result) {
  u64 best = row.best();
  float top = valueOf(best >> 32), chosen = row.logits[token], sum = 0;
  int likelier = 0;
  row.each([&](int, float x) { sum += fastExp2((x - top) * LOG2_E), likelier += x > chosen; });
  float logSum = logf(acrossBlock(sum, 0.f, Plus()));
  likelier = acrossBlock(likelier, 0, Plus());
  if (AS_LOGITS) top = logSum = 0;
  if (threadIdx.x == 0) result.chosen.logprob = chosen - top - logSum, result.rank = likelier + 1;
  for (int i = 0; i < alternatives; i++) {
    if (i > 0) best = row.best(best);
    if (threadIdx.x == 0) result.top[i] = Candidate{idOf(best), valueOf(best >> 32) - top - logSum};
  }
}

// Gives the slot's history, if the output's penalties read it.
INLINE Seen *historyOf(const Output &output, Seen *histories, int stride) {
  bool penalized = output.repetition != 1 || output.frequency != 0 || output.presence != 0;
  return penalized ? histories + u64(output.slot) * stride : nullptr;
}

// Gives the output's mask, if it has one.
INLINE const unsigned *maskOf(const Output &output, const unsigned *masks, int vocab) {
  return output.mask < 0 ? nullptr : masks + output.mask * ((vocab + 31) / 32);
}

// Notes a sampled token for the slot's next step.
INLINE void remember(const Output &output, int token, Seen *seen, int *lastSampled) {
  lastSampled[output.slot] = token;
  if (seen && (seen[token] & MAX_COUNT) < MAX_COUNT) seen[token]++;
}

// Answers each output from its row of logits. With several cards, cardResults is where this one leaves its
// results for commit, and the rows are those of the outputs whose whole is in [first, first + count).
template <bool MASKED, bool AS_PROCESSED = false, bool AS_LOGITS = false>
INLINE void answer(const Step *step, float *logits, int stride, int vocab, Seen *histories, const unsigned *masks,
                   int *lastSampled, Result *cardResults, int first, int count) {
  awaitInputs();
  if (blockIdx.x >= step->rows[PER_OUTPUT]) return;
  Output output = step->outputs[blockIdx.x];
  int row = cardResults ? output.whole - first : blockIdx.x;
  if (cardResults && (row < 0 || row >= count)) return;
  Result &result = (cardResults ? cardResults : step->results)[row];
  logits += u64(row) * stride;

  int token = output.target;
  if (token < 0) {
    Seen *seen = historyOf(output, histories, stride);
    // Each bias trades places with the logit that it changes, which raw logprobs need back.
    Bias *biases = step->biases + output.firstBias;
    for (int i = threadIdx.x; i < output.biases; i += THREADS) {
      float plain = logits[biases[i].token];
      logits[biases[i].token] = plain + biases[i].value, biases[i].value = plain;
    }
    __syncthreads();
    const unsigned *mask = MASKED ? maskOf(output, masks, vocab) : nullptr;
    Row adjusted{logits, vocab, seen, output.repetition, output.frequency, output.presence, mask};
    if (AS_PROCESSED && output.top >= 0) {
      token = chooseAndProcess(logits, adjusted, output);
    } else {
      float least;
      token = choose(adjusted, output, least);
      for (int i = threadIdx.x; i < output.biases; i += THREADS) logits[biases[i].token] = biases[i].value;
    }
    if (threadIdx.x == 0 && !cardResults) remember(output, token, seen, lastSampled);
    __syncthreads();
  }
  if (threadIdx.x == 0) result.chosen.token = token;
  if (output.top >= 0) report<AS_LOGITS>(Row{logits, vocab}, token, output.top, result);
}
