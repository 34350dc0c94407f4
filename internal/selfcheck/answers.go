package selfcheck

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/openai"
)

// Two correct runs differ, since they round 16-bit values at different points. The
// tolerances lie between that and the effect of a wrong sum; docs/gpu.md has the figures.
const (
	meanTolerance  = 0.05
	worstTolerance = 0.3
)

// Agreement is how far one run's answers are from another's, in logprobs of the same tokens.
type Agreement struct {
	Of, With    string // Where the two ran.
	Logprobs    int    // How many were compared.
	Mean, Worst float64

	// Greedy counts the tokens that were chosen with no logprobs asked for. Near ties may go
	// either way, so Shortfall is the most by which the other run prefers another token to one of them.
	Greedy    int
	Shortfall float64
}

func (a Agreement) holds() bool {
	return a.Mean <= meanTolerance && a.Worst <= worstTolerance && a.Shortfall <= worstTolerance
}

func (a Agreement) String() string {
	return fmt.Sprintf("%d logprobs differ by %.4f on average (limit %g) and %.4f at most (limit %g); %d greedy tokens are within %.4f of the best",
		a.Logprobs, a.Mean, meanTolerance, a.Worst, worstTolerance, a.Greedy, a.Shortfall)
}

// question is a request of random prompts. A sampled row's logits cross
// between cards, but only the best of a greedy row's, so the two are different paths.
type question struct {
	prompts, in, out int
	sampled          bool
}

// rounds lists what every model is asked. A round's questions are sent at once.
var rounds = [][]question{
	// A GPU launches this prefill eagerly, as it has over 256 rows, and then replays graphs that call cuBLAS.
	{{prompts: 12, in: 24, out: 8, sampled: true}},
	// Steps of up to 8 rows have kernels of their own.
	{{prompts: 4, in: 8, out: 16}},
	// These steps hold both kinds of row.
	{{prompts: 2, in: 4, out: 12, sampled: true}, {prompts: 2, in: 5, out: 12}},
}

// request gives the same request every time.
func (q question) request() openai.CompletionRequest {
	var r openai.CompletionRequest
	random := rand.New(rand.NewPCG(uint64(q.prompts), uint64(q.in)))
	r.Prompt = make(openai.Prompts, q.prompts)
	for i := range r.Prompt {
		for range q.in {
			r.Prompt[i].IDs = append(r.Prompt[i].IDs, random.IntN(vocab))
		}
	}
	r.MaxTokens, r.IgnoreEOS, r.Temperature = openai.AtMost(q.out), true, new(0.0)
	if q.sampled {
		r.Temperature, r.Seed, r.PromptLogprobs, r.OutputLogprobs = new(1.0), new(int64(1)), new(0), new(0)
	}
	return r
}

// answer is a prompt and what a model made of it.
type answer struct {
	tokens []int // The prompt's, and then the generated ones.
	prompt int   // How many are the prompt's.
	// scores has an entry for each token, of which the first is nil. A greedy answer has none.
	scores []openai.Scores
}

// ask puts every round of questions to a model.
func ask(ctx context.Context, model *client.Client) (answers []answer, err error) {
	for _, round := range rounds {
		replies := make([][]answer, len(round))
		var all errgroup.Group
		for i, q := range round {
			all.Go(func() (err error) {
				replies[i], err = q.ask(ctx, model)
				return err
			})
		}
		if err := all.Wait(); err != nil {
			return nil, err
		}
		answers = append(answers, slices.Concat(replies...)...)
	}
	return answers, nil
}

func (q question) ask(ctx context.Context, model *client.Client) (answers []answer, err error) {
	reply, err := model.Complete(ctx, q.request())
	if err != nil {
		return nil, err
	}
	for _, choice := range reply.Choices {
		a := answer{
			tokens: slices.Concat([]int(choice.PromptTokenIDs), choice.TokenIDs), prompt: q.in,
			scores: slices.Concat(choice.PromptLogprobs, choice.OutputLogprobs),
		}
		if len(a.tokens) != q.in+q.out || q.sampled && len(a.scores) != len(a.tokens) {
			return nil, fmt.Errorf("an answer has %d tokens and %d logprobs, where %d tokens were asked for", len(a.tokens), len(a.scores), q.in+q.out)
		}
		answers = append(answers, a)
	}
	return answers, nil
}

// score has a model read another's answers as prompts, and compares their logprobs.
// Comparing generated tokens wouldn't do, since one near tie changes all that follows.
func score(ctx context.Context, model *client.Client, answers []answer) (agreement Agreement, err error) {
	var request openai.CompletionRequest
	request.MaxTokens, request.PromptLogprobs = openai.AtMost(1), new(1)
	request.Prompt = make(openai.Prompts, len(answers))
	for i, a := range answers {
		request.Prompt[i].IDs = a.tokens
	}
	reply, err := model.Complete(ctx, request)
	if err != nil {
		return agreement, err
	}
	for _, choice := range reply.Choices {
		agreement.add(answers[choice.Index], choice.PromptLogprobs)
	}
	return agreement, nil
}

// add counts an answer, given the other model's scores: each token's own, and then the best if that is another.
func (a *Agreement) add(answer answer, scores []openai.Scores) {
	for i := 1; i < len(scores); i++ {
		own, best := scores[i][0].Logprob, scores[i][len(scores[i])-1].Logprob
		if answer.scores != nil {
			difference := math.Abs(answer.scores[i][0].Logprob - own)
			a.Logprobs++
			a.Mean, a.Worst = a.Mean+(difference-a.Mean)/float64(a.Logprobs), max(a.Worst, difference)
		} else if i >= answer.prompt {
			a.Greedy++
			a.Shortfall = max(a.Shortfall, best-own)
		}
	}
}
