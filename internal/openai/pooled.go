package openai

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/hotseat/hotseat/internal/dtype"
)

// Pooled answers a request for embeddings, classes or scores, with a result for each input, in order.
type Pooled[Result any] struct {
	Head
	Data  []Result `json:"data"`
	Usage Usage    `json:"usage"`
}

// InputInfo describes an input, with return_token_ids.
type InputInfo struct {
	PromptTokenIDs  IDs `json:"prompt_token_ids,omitzero"`
	NumCachedTokens int `json:"num_cached_tokens,omitempty"`
}

// Embedding is an input's vector: a []float32, or a []byte, which JSON has in base64.
type Embedding[Vector any] struct {
	Index     int    `json:"index"`
	Object    string `json:"object"`
	Embedding Vector `json:"embedding"`
	InputInfo
}

// Classification is an input's likeliest label, and the probability of each.
type Classification struct {
	Index      int       `json:"index"`
	Label      string    `json:"label"`
	Probs      []float32 `json:"probs"`
	NumClasses int       `json:"num_classes"`
	InputInfo
}

// PairScore says how well a document suits its query.
type PairScore struct {
	Index  int     `json:"index"`
	Object string  `json:"object"`
	Score  float32 `json:"score"`
	InputInfo
}

// Reranked answers a RerankRequest, with the best document first.
type Reranked struct {
	ID      string         `json:"id"`
	Model   string         `json:"model"`
	Usage   Usage          `json:"usage"`
	Results []RerankResult `json:"results"`
}

// RerankResult is a document, with its place in the request.
type RerankResult struct {
	Index          int             `json:"index"`
	Document       *RerankDocument `json:"document,omitempty"`
	RelevanceScore float32         `json:"relevance_score"`
}

// RerankDocument repeats a document of the request.
type RerankDocument struct {
	Text string `json:"text"`
}

// FloatBytes is about what a number of a vector takes in JSON.
const FloatBytes = 12

// ValueBytes is about what each value of an embedding takes in the reply.
func (r *EmbeddingRequest) ValueBytes() int {
	if r.EncodingFormat == "base64" {
		return 6
	}
	return FloatBytes
}

// Encode gives an embedding in the form that a valid request asks for.
func (r *EmbeddingRequest) Encode(vector []float32) any {
	if r.EncodingFormat != "base64" {
		return vector
	}
	var order binary.AppendByteOrder = binary.LittleEndian // Every machine that hotseat runs on has it natively.
	if r.Endianness == "big" {
		order = binary.BigEndian
	}
	packed, kind := make([]byte, 0, 4*len(vector)), cmp.Or(r.EmbedDType, "float32")
	for _, value := range vector {
		switch kind {
		case "float32":
			packed = order.AppendUint32(packed, math.Float32bits(value))
		case "float16":
			packed = order.AppendUint16(packed, dtype.ToFloat16(value))
		case "bfloat16":
			packed = order.AppendUint16(packed, dtype.ToBFloat16(value))
		case "fp8_e4m3":
			packed = append(packed, dtype.ToE4M3(value))
		}
	}
	return packed
}

// UnpackVector reads an embedding that came in base64 with the default type and order.
func UnpackVector(packed []byte) []float32 {
	vector := make([]float32, 0, len(packed)/4)
	for value := range slices.Chunk(packed[:len(packed)/4*4], 4) {
		vector = append(vector, math.Float32frombits(binary.LittleEndian.Uint32(value)))
	}
	return vector
}
