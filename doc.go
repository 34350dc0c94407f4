// Package hotseat runs large language models on one GPU, on several, or on the CPU.
//
//	llm, err := hotseat.Open(ctx, "Qwen/Qwen3-8B", hotseat.Options{TensorParallelSize: 2})
//	if err != nil {
//		return err
//	}
//	defer llm.Close()
//	outputs, err := llm.Generate(ctx, []string{"Hello, my name is"}, hotseat.SamplingParams{MaxTokens: 64})
//
// Options and sampling parameters have the names and meanings that vLLM gives them.
//
// # A model is a process
//
// Each model runs in a child process, so the caller never holds GPU memory, and
// all of it is free when [LLM.Close] returns or the caller dies. The child is the
// caller's own executable, started again; this package takes it over before main
// runs. Some other packages' init functions run first. If that does harm, set
// [Options.Executable] to a hotseat binary.
//
// # Taking turns
//
// A program may open more models than its devices hold. An idle model first gives
// up its KV cache, and takes it back on its next call. When the weights don't fit either,
// the least recently used finishes its calls and gives up its devices, and it loads
// again on its next call. [Options.Pinned] prevents that. It is safe to call one
// model while ranging over another's stream.
package hotseat

import "github.com/hotseat/hotseat/internal/replica"

// In a model's child process, this runs the model and never returns.
func init() { replica.Main() }
