package openai

// Head opens every completion and chat reply, and every chunk of one.
type Head struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	Model   string `json:"model"`
}

// Completion answers a CompletionRequest, whole or as one chunk of a stream.
// Choice j of prompt i has the index i*n+j.
type Completion struct {
	Head
	Choices []CompletionChoice `json:"choices"`
	Usage   *Usage             `json:"usage"`
}

// Choice is what completions and chat choices have in common. In a stream, the
// lists hold what is new since the choice's last chunk.
type Choice struct {
	Index        int          `json:"index"`
	FinishReason FinishReason `json:"finish_reason"`
	StopReason   StopReason   `json:"stop_reason"`

	TokenIDs        []int    `json:"token_ids,omitzero"`          // With return_token_ids.
	NumCachedTokens *int     `json:"num_cached_tokens,omitempty"` // With return_token_ids, beside the choice's first tokens.
	OutputLogprobs  []Scores `json:"output_logprobs,omitzero"`
}

// PromptInfo describes a prompt. A stream has it in the first chunk.
type PromptInfo struct {
	PromptTokenIDs IDs      `json:"prompt_token_ids,omitzero"` // With return_token_ids.
	PromptLogprobs []Scores `json:"prompt_logprobs,omitzero"`  // The first is nil: nothing predicts it.
}

// CompletionChoice is one continuation of one prompt.
type CompletionChoice struct {
	Choice
	Text     string              `json:"text"`
	Logprobs *CompletionLogprobs `json:"logprobs"`
	PromptInfo
}

// CompletionLogprobs holds one entry for each token in each list. The first
// token of an echoed prompt has no score.
type CompletionLogprobs struct {
	Tokens        []string             `json:"tokens"`
	TokenLogprobs []*float64           `json:"token_logprobs"`
	TopLogprobs   []map[string]float64 `json:"top_logprobs"`
	TextOffset    []int                `json:"text_offset"` // In code points.
}

// ChatCompletion answers a ChatRequest, whole or as one chunk of a stream.
type ChatCompletion struct {
	Head
	Choices    []ChatChoice `json:"choices"`
	Usage      *Usage       `json:"usage"`
	PromptText string       `json:"prompt_text,omitempty"` // With return_prompt_text.
	PromptInfo
}

// ChatChoice is one answer. It has a Message in a whole reply, and a Delta in a chunk.
type ChatChoice struct {
	Choice
	Message  *Answer       `json:"message,omitempty"`
	Delta    *Answer       `json:"delta,omitempty"`
	Logprobs *ChatLogprobs `json:"logprobs"`
}

// Answer is what the assistant says. Only a choice's first chunk has the role.
type Answer struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content"` // Nil if there is only reasoning or calls.
	Reasoning string     `json:"reasoning,omitempty"`
	ToolCalls []ToolCall `json:"tool_calls,omitempty"`
}

// Text is the content, or empty if there is none.
func (a *Answer) Text() string {
	if a.Content == nil {
		return ""
	}
	return *a.Content
}

// ChatLogprobs holds one entry for each generated token.
type ChatLogprobs struct {
	Content []ChatToken `json:"content"`
}

// ChatToken is a generated token with its alternatives, or one of those.
type ChatToken struct {
	Token       string      `json:"token"`
	Logprob     float64     `json:"logprob"`
	Bytes       []int       `json:"bytes"`
	TopLogprobs []ChatToken `json:"top_logprobs,omitzero"`
}

// Usage counts a request's tokens. Each prompt counts once, whatever n is.
type Usage struct {
	PromptTokens        int                 `json:"prompt_tokens"`
	CompletionTokens    int                 `json:"completion_tokens"`
	TotalTokens         int                 `json:"total_tokens"`
	PromptTokensDetails PromptTokensDetails `json:"prompt_tokens_details"`
}

// PromptTokensDetails says how many prompt tokens came from the prefix cache.
type PromptTokensDetails struct {
	CachedTokens int `json:"cached_tokens"`
}

// ModelList answers GET /v1/models.
type ModelList struct {
	Object string  `json:"object"`
	Data   []Model `json:"data"`
}

// Model is one name that a model is served under.
type Model struct {
	ID          string     `json:"id"`
	Object      string     `json:"object"`
	Created     int64      `json:"created"`
	OwnedBy     string     `json:"owned_by"`
	Root        string     `json:"root"`
	Parent      *string    `json:"parent"`
	MaxModelLen int        `json:"max_model_len"`
	Permission  []struct{} `json:"permission"`
}

// NewModel describes the model at root, a folder or a Hub id, under the name id.
func NewModel(id, root string, maxModelLen int, created int64) Model {
	return Model{
		ID: id, Object: "model", Created: created, OwnedBy: "hotseat",
		Root: root, MaxModelLen: maxModelLen, Permission: []struct{}{},
	}
}

// NewModelList lists models.
func NewModelList(models ...Model) ModelList {
	return ModelList{Object: "list", Data: append([]Model{}, models...)}
}

// Tokenized answers a TokenizeRequest.
type Tokenized struct {
	Count       int      `json:"count"`
	MaxModelLen int      `json:"max_model_len"`
	Tokens      []int    `json:"tokens"`
	TokenStrs   []string `json:"token_strs"`
	PromptText  string   `json:"prompt_text,omitempty"` // With return_prompt_text.
}

// Detokenized answers a DetokenizeRequest.
type Detokenized struct {
	Prompt string `json:"prompt"`
}

// TokenizerInfo answers GET /tokenizer_info. It also has the defaults that the
// model's generation_config.json gives to requests.
type TokenizerInfo struct {
	ChatTemplate    bool              `json:"has_chat_template"`
	SpecialTokens   map[string]string `json:"special_tokens"` // By name, such as bos_token.
	EOSTokenIDs     []int             `json:"eos_token_ids"`
	VocabSize       int               `json:"vocab_size"`
	MaxModelLen     int               `json:"max_model_len"`
	Tasks           []string          `json:"supported_tasks"` // Some of generate, embed, classify and score.
	DefaultSampling Params            `json:"default_sampling_params"`
}

// Generated answers a GenerateRequest, whole or as one line of a stream.
type Generated struct {
	Output       string       `json:"output"`
	PromptTokens int          `json:"prompt_tokens"`
	OutputTokens int          `json:"output_tokens"`
	FinishReason FinishReason `json:"finish_reason"`
}

// ResetRoute is vLLM's route that empties the prefix cache.
const ResetRoute = "/reset_prefix_cache"

// Reset answers a POST to ResetRoute.
type Reset struct {
	Success bool `json:"success"`
}

// Stats answers a replica's GET /stats. The last five count from its start.
type Stats struct {
	Running         int   `json:"running"`
	Waiting         int   `json:"waiting"`
	UsedBlocks      int   `json:"used_blocks"`
	Blocks          int   `json:"blocks"`
	PromptTokens    int64 `json:"prompt_tokens"`
	GeneratedTokens int64 `json:"generated_tokens"`
	Preemptions     int64 `json:"preemptions"`
	PrefixQueries   int64 `json:"prefix_queries"`
	PrefixHits      int64 `json:"prefix_hits"`
}
