package api

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hotseat/hotseat/internal/engine"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/turn"
)

// keepReasoningInContent lists the architectures whose chats were released with the reasoning
// left in the content. Their replies keep that shape unless a reasoning parser is asked for.
var keepReasoningInContent = map[string]bool{
	"LlamaForCausalLM": true, "MistralForCausalLM": true, "Qwen2ForCausalLM": true, "Qwen3ForCausalLM": true,
	"Phi3ForCausalLM": true, "OPTForCausalLM": true, "GPT2LMHeadModel": true,
}

// syntaxOf gives the syntax of the replies to a valid chat request, or nil if they are plain text.
func (t *Text) syntaxOf(request *openai.ChatRequest, prompt string, translated bool) (*turn.Syntax, error) {
	functions, _ := request.Callable() // Validate has checked them.
	_, budgeted := request.ThinkingBudget()
	splits := translated || budgeted || t.splitsReasoning
	if !splits && len(functions) == 0 {
		return nil, nil
	}
	m, err := t.markupFor(&request.Conversation)
	if err != nil {
		return nil, err
	}

	syntax := &turn.Syntax{Prompt: prompt, HideReasoning: !orDefault(request.IncludeReasoning, true)}
	if request.ContinueFinalMessage {
		syntax.Prefill = request.Messages[len(request.Messages)-1].Content
	}
	if splits {
		syntax.Reasoning = m.reasoning
	}
	if len(functions) > 0 {
		if m.calls == nil {
			return nil, openai.Invalid("tools", "this model writes tool calls in a format that hotseat doesn't recognize: "+
				`name a format with %s, or set tool_choice to "none" to get the calls as text`, fault.Option("tool_call_parser"))
		}
		syntax.Calls, syntax.Reasoning = m.calls, cmp.Or(syntax.Reasoning, m.calls.Reasoning())
		syntax.SingleCall = !orDefault(request.ParallelToolCalls, true) || request.ToolChoice.Name != ""
		syntax.PriorCalls = countCalls(request.Messages)
	}
	for _, f := range functions {
		strict := f.Strict || t.options.ToolStrictLevel == "parameter"
		syntax.Tools = append(syntax.Tools, turn.Tool{Name: f.Name, Parameters: f.Parameters, Strict: strict})
	}
	if syntax.Calls == nil && syntax.Reasoning == nil {
		return nil, nil
	}
	return syntax, nil
}

// constrainTurn sets what restricts a chat's replies, which have a syntax: the language
// that the request's tools and structured output make together, and its thinking budget.
func (s *server) constrainTurn(spec *generationSpec, request *openai.ChatRequest) error {
	syntax, answer := spec.syntax, s.formatLanguage(spec.Params)
	demand := turn.Demand{Call: request.ToolChoice.Mode == openai.ToolsRequired, JSON: s.jsonOptions(), Specials: map[string]int{}}
	l := &language{param: "tools", key: fmt.Sprintf("turn %v %q", demand.Call, syntax.GrammarKey())}
	if answer != nil && !demand.Call { // A call that is required leaves no room for an answer.
		demand.Answer, syntax.ConstrainedAnswer = &answer.expr, true
		l.param, l.key = answer.param, l.key+answer.key
	}
	strict := slices.ContainsFunc(syntax.Tools, func(tool turn.Tool) bool { return tool.Strict })
	if demand.Call || demand.Answer != nil || strict || syntax.Calls != nil && s.text.options.ToolStrictLevel == "function" {
		for _, id := range spec.markers {
			demand.Specials[s.text.tokenizer.Token(id)] = id
		}
		var err error
		if l.expr, err = syntax.Grammar(demand); err != nil {
			return openai.Invalid(l.param, "%s: %v", l.param, err)
		}
		spec.language = l
	}

	// A model that doesn't reason keeps within any budget.
	if tokens, limited := request.ThinkingBudget(); limited && syntax.Reasoning != nil {
		budget, err := syntax.NewBudget(tokens, s.text.tokenizer)
		if err != nil {
			return openai.Invalid("thinking_token_budget", "thinking_token_budget: %v", err)
		}
		spec.constraints = append(spec.constraints, func() engine.Constraint { return new(budget) })
	}
	return nil
}
