// The whole of a Delta layer for one value head of one decoded token, which is a block's item of work.
//
// The matrix passes through the registers once. It is requested before the inputs are ready, so
// with few sequences it arrives while the projections run, and with many, all else hides behind it.
INLINE void decodeHead(const Chunking *chunking, const Delta &d, unsigned item) {
  constexpr int PASSES = (GATE + WARPS - 1) / WARPS; // A warp convolves the query, the key or the value.
  __shared__ alignas(16) float convolved[GATE][4 * WARP];
  if (item >= chunking->decodeCount * d.valueHeads) return;
  Chunk c = chunking->decodes[item / d.valueHeads];
  Head head = d.head(item % d.valueHeads);
  int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP, t = lane % 4;
  int upper = warp * 16 + lane / 4,
      own = upper + t % 2 * 8; // The first of the lane's two values, and the one it writes.

  Convolution<1> convolutions[PASSES];
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++) convolutions[pass].begin(d, c, c.start, pass * WARPS + warp, head);
  Narrow weight = d.norm[own];
  Matrix s(d, c, head.value);

  awaitInputs();
#pragma unroll
  for (int pass = 0; pass < PASSES; pass++) convolutions[pass].read(d, c.row, 1);
  Narrow gate = d.qkvz[u64(c.row) * d.stride + d.column(GATE, head) + own];
  Rates rates = ratesOf(d, c.row, head.value);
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
  if (t < 2) d.out[u64(c.row) * d.outStride + head.value * VALUE_DIM + own] = narrow(y);
}
