// An FFN's nonlinearities.

enum Activation { IDENTITY, SILU, RELU, GELU, GELU_TANH }; // As arch.Activation.

INLINE float activate(float x, int activation) {
  switch (activation) {
  case SILU: return x * sigmoid(x);
  case RELU: return fmaxf(x, 0);
  case GELU: return 0.5f * x * (1 + erff(x * 0.7071067811865476f));
  case GELU_TANH: return x * sigmoid(1.5957691216057308f * (x + 0.044715f * x * x * x));
  }
  return x;
}

// gpt-oss's join of a gate and its up projection. See arch.Clamp.
INLINE float clampedSwiGLU(float gate, float up, float limit, float alpha) {
  gate = fminf(gate, limit);
  return gate * sigmoid(alpha * gate) * (fminf(fmaxf(up, -limit), limit) + 1);
}
