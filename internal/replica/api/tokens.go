package api

import (
	"net/http"

	"github.com/hotseat/hotseat/internal/openai"
)

func (s *server) tokenize(w http.ResponseWriter, _ *http.Request, request *openai.TokenizeRequest) error {
	text, err := s.textToTokenize(request)
	if err != nil {
		return err
	}
	ids, err := s.text.tokenizer.Encode(text, orDefault(request.AddSpecialTokens, request.Prompt != nil))
	if err != nil {
		return openai.Invalid("prompt", "%v", err)
	}
	reply := openai.Tokenized{Count: len(ids), MaxModelLen: s.limits.Context, Tokens: append([]int{}, ids...)}
	if request.ReturnPromptText {
		reply.PromptText = text
	}
	if request.ReturnTokenStrs {
		reply.TokenStrs = make([]string, len(ids))
		for i, id := range ids {
			reply.TokenStrs[i] = s.text.tokenizer.Token(id)
		}
	}
	openai.WriteJSON(w, http.StatusOK, reply)
	return nil
}

func (s *server) textToTokenize(request *openai.TokenizeRequest) (string, error) {
	switch {
	case (request.Prompt == nil) == (request.Messages == nil):
		return "", openai.Invalid("prompt", "the request needs either a prompt or messages")
	case request.Prompt != nil:
		return *request.Prompt, nil
	}
	if err := request.Validate(); err != nil {
		return "", err
	}
	return s.text.render(&request.Conversation)
}

func (s *server) detokenize(w http.ResponseWriter, _ *http.Request, request *openai.DetokenizeRequest) error {
	if err := s.text.needTokenizer("tokens"); err != nil {
		return err
	}
	if request.Tokens == nil {
		return openai.Invalid("tokens", "the request needs tokens, a list of ids")
	}
	if err := s.limits.CheckIDs("tokens", request.Tokens...); err != nil {
		return asHTTP(err)
	}
	if s.text.textBytes(request.Tokens) > openai.MaxReplyBytes {
		return openai.Invalid("tokens", "the text of these tokens is over the limit of %d MiB for a reply: split them", openai.MaxReplyBytes>>20)
	}
	openai.WriteJSON(w, http.StatusOK, openai.Detokenized{Prompt: s.text.tokenizer.Decode(request.Tokens, request.SkipSpecialTokens)})
	return nil
}

func (s *server) tokenizerInfo() openai.TokenizerInfo {
	special := s.text.tokenizer.Special()
	if special == nil {
		special = map[string]string{}
	}
	return openai.TokenizerInfo{
		// A broken template counts, so that a caller meets its error and doesn't fall back to plain text.
		ChatTemplate:  s.text.template != nil || s.text.broken != nil,
		SpecialTokens: special,
		Tasks:         s.tasks,
		EOSTokenIDs:   s.eos,
		VocabSize:     s.text.tokenizer.Size(),
		MaxModelLen:   s.limits.Context,
		DefaultSampling: openai.Params{
			MaxTokens:         openai.Limit{Set: s.defaults.MaxNewTokens != nil, Tokens: s.defaults.MaxNewTokens},
			Temperature:       s.defaults.Temperature,
			TopP:              s.defaults.TopP,
			TopK:              s.defaults.TopK,
			MinP:              s.defaults.MinP,
			RepetitionPenalty: s.defaults.RepetitionPenalty,
			PresencePenalty:   s.defaults.PresencePenalty,
			FrequencyPenalty:  s.defaults.FrequencyPenalty,
			SkipSpecialTokens: s.defaults.SkipSpecialTokens,
		},
	}
}
