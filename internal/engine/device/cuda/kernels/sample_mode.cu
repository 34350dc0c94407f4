// The sample kernel of a model whose logprobs_mode isn't the default, for steps with masks or without.
// PROCESSED and LOGITS are the fields of device.LogprobsMode.
#include "sample.cuh"

KERNEL __launch_bounds__(THREADS) void sampleInMode(const Step *step, float *logits, int stride, int vocab,
                                                    Seen *histories, const unsigned *masks, int *lastSampled,
                                                    Result *cardResults, int first, int count) {
  answer<true, PROCESSED, LOGITS>(step, logits, stride, vocab, histories, masks, lastSampled, cardResults, first,
                                  count);
}
