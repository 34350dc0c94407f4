package hf

import (
	"math"
	"slices"
)

// Pooler is what a model's pooled vector means, and how its authors prepare text for it. Config.Pooling says how the vector is made.
type Pooler struct {
	Task       Task
	Activation PoolerActivation
	Labels     []string `json:",omitempty"` // A classifier's, one for each value of the vector.

	// SkipActivation leaves the activation out, unless a request asks for it.
	SkipActivation bool `json:",omitempty"`

	// Matryoshka says that an embedding's first values are an embedding too. If there are MatryoshkaDimensions, only so many are.
	Matryoshka           bool  `json:",omitempty"`
	MatryoshkaDimensions []int `json:",omitempty"`
	Dimensions           int   `json:",omitempty"` // How many values a request gets that doesn't say, or 0 for all.

	LowerCase     bool   `json:",omitempty"` // Text is lower-cased before it is tokenized.
	DefaultPrompt string `json:",omitempty"` // It comes before every text.
}

// Task is what a pooled vector is for.
type Task string

// The tasks, as vLLM spells them. A classifier with one label is a cross-encoder, which scores pairs of texts.
const (
	Embed    Task = "embed"
	Classify Task = "classify"
)

// PoolerActivation is the last thing done to a pooled vector. It runs on the host, so that each request can decline it.
type PoolerActivation string

// The activations.
const (
	NoActivation PoolerActivation = ""
	Normalize    PoolerActivation = "normalize" // To a length of 1.
	Sigmoid      PoolerActivation = "sigmoid"
	Softmax      PoolerActivation = "softmax"
)

// Apply changes a vector in place. An embedding is cut to its dimensions first.
func (a PoolerActivation) Apply(vector []float32) {
	divisor := 0.0
	switch a {
	case NoActivation:
		return
	case Sigmoid:
		for i, v := range vector {
			vector[i] = float32(1 / (1 + math.Exp(-float64(v))))
		}
		return
	case Normalize:
		for _, v := range vector {
			divisor += float64(v) * float64(v)
		}
		divisor = max(math.Sqrt(divisor), 1e-12) // As in PyTorch, a vector of zeros stays one.
	case Softmax:
		peak := slices.Max(vector)
		for i, v := range vector {
			vector[i] = float32(math.Exp(float64(v - peak)))
			divisor += float64(vector[i])
		}
	}
	for i, v := range vector {
		vector[i] = float32(float64(v) / divisor)
	}
}
