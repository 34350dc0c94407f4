package tokenizer

import "github.com/hotseat/hotseat/internal/fault"

// ErrNone is the error of whatever needs text, in a model that runs on token ids alone.
var ErrNone = fault.Errorf("the model has no tokenizer because of %s: send token ids, or remove that option", fault.Option("skip_tokenizer_init"))

// None gives the tokenizer of a model that runs without one. It encodes nothing, and no id has any text.
func None() *Tokenizer { return &Tokenizer{bos: -1, eos: -1} }
