// The whole of a Delta layer for one value head of one decoded token, which is a block's item of work.

constexpr int PASSES = (GATE + WARPS - 1) / WARPS; // A warp convolves the query, the key or the value.

// The first of a lane's two values, and the one that it writes.
INLINE int upperValue() { return threadIdx.x / WARP * 16 + threadIdx.x % WARP / 4; }
INLINE int ownValue() { return upperValue() + threadIdx.x % 2 * 8; }

INLINE void beginConvolutions(Convolution<1> (&convolutions)[PASSES], const Delta &d, const Chunk &c, int position,
                              Head head) {
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++)
    convolutions[pass].begin(d, c, position, pass * WARPS + threadIdx.x / WARP, head);
}

// Takes a head's matrix through a chunk's last token, which is in that row, and stores it. weight is the lane's, of the
// norm.
INLINE void decodeToken(Matrix &s, Convolution<1> (&convolutions)[PASSES], const Delta &d, const Chunk &c, int row,
                        Head head, Narrow weight) {
  __shared__ alignas(16) float convolved[GATE][4 * WARP];
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, t = lane % 4, upper = upperValue(), own = ownValue();
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++) convolutions[pass].read(d, row, 1);
  Narrow gate = d.qkvz[u64(row) * d.stride + d.column(GATE, head) + own];
  Rates rates = ratesOf(d, row, head.value);
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++)
    if (int role = pass * WARPS + warp; role < GATE)
      reinterpret_cast<float4 *>(convolved[role])[lane] = convolutions[pass].output(0, role);
  rememberInputs(d, c, head);
  __syncthreads();

  // One pass over the old S serves both the key and the query, since qᵀ(decay·S + k ⊗ u) is decay·qᵀS + (q·k)·u.
  auto pairOf = [&](int role, int n) { return reinterpret_cast<const float2 *>(convolved[role])[n * 4 + t]; };
  float byKey[2] = {}, byQuery[2] = {}, overlap = 0;
#pragma unroll
  for (int n = 0; n < Matrix::PIECES; n++) {
    float2 q = pairOf(QUERY, n), k = pairOf(KEY, n);
    overlap = fmaf(q.x, k.x, fmaf(q.y, k.y, overlap));
#pragma unroll
    for (int i = 0; i < 4; i++)
      byKey[i / 2] += s.at[n][i] * (i % 2 ? k.y : k.x), byQuery[i / 2] += s.at[n][i] * (i % 2 ? q.y : q.x);
  }
  float u[2], read[2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    u[i] = (convolved[VALUE][upper + 8 * i] - rates.decay * acrossLanes<4>(byKey[i], Plus())) * rates.write;
    read[i] = acrossLanes<4>(rates.decay * byQuery[i] + overlap * u[i], Plus());
  }
  __syncwarp(); // This makes the compiler load the key again, where keeping it would spill registers.
#pragma unroll
  for (int n = 0; n < Matrix::PIECES; n++) {
    float2 k = pairOf(KEY, n);
#pragma unroll
    for (int i = 0; i < 4; i++) s.at[n][i] = s.at[n][i] * rates.decay + u[i / 2] * (i % 2 ? k.y : k.x);
  }
  s.store(d.matrix(c.to, head.value));
  if (c.snapshotAfter) s.store(d.matrix(c.snapshot, head.value));

  float y = (t % 2 ? read[1] : read[0]) * rsqrtf(KEY_DIM), squares = acrossBlock(t < 2 ? y * y : 0, 0.f, Plus());
  y *= rsqrtf(squares / VALUE_DIM + d.epsilon) * widen(weight) * silu(widen(gate));
  if (t < 2) d.out[u64(row) * d.outStride + head.value * VALUE_DIM + own] = narrow(y);
}

// The matrix passes through the registers once. It is requested before the inputs are ready, so
// with few sequences it arrives while the projections run, and with many, all else hides behind it.
//
// With DRAFTS, a sure token's block goes on through the guesses after it, and their own blocks do nothing.
template <bool DRAFTS = false> INLINE void decodeHead(const Chunking *chunking, const Delta &d, unsigned item) {
  if (item >= chunking->decodeCount * d.valueHeads) return;
  Chunk c = chunking->decodes[item / d.valueHeads];
  if (DRAFTS && c.length > 1) return;
  Head head = d.head(item % d.valueHeads);
  Convolution<1> convolutions[PASSES];
  beginConvolutions(convolutions, d, c, c.start, head);
  Narrow weight = d.norm[ownValue()];
  Matrix s(d, c, head.value);

  awaitInputs();
  releaseNext(); // Only now, so that the next product's weights arrive while memory would be idle.
  decodeToken(s, convolutions, d, c, c.row, head, weight);
  for (int next = item / d.valueHeads + 1; DRAFTS && next < chunking->decodeCount; next++) {
    c = chunking->decodes[next];
    if (c.length == 1) return;
    beginConvolutions(convolutions, d, c, c.start + c.length - 1, head);
    decodeToken(s, convolutions, d, c, c.row + c.length - 1, head, weight);
  }
}
