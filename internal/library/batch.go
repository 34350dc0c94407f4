package library

import (
	"cmp"
	"context"
	"iter"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/openai"
)

// A request of a batch stays well inside the API's limits, so that several fit in a replica at once.
const (
	maxChoices     = openai.MaxChoices / 4
	maxReplyBytes  = openai.MaxReplyBytes / 2
	maxUnreadBytes = openai.MaxUnreadBytes * 3 / 4
	// maxElements bounds the characters and token ids of a request, once for each
	// choice. Each takes 12 bytes of JSON at most, so this bounds the body too.
	maxElements = 1 << 24
	// window is how many choices are worth having under way: twice the largest default batch of an engine.
	window = 2048
	// maxInputs is the texts in a request to embed or score. With several such requests under way,
	// one is tokenized and another's reply is read while the engine runs a third.
	maxInputs = 512
)

// Batch is any number of prompts that share their parameters.
type Batch struct {
	Request *openai.CompletionRequest // The parameters. Its prompts are ignored.
	Sizes   []int                     // For each prompt, at least its bytes of text or its number of ids.
	Serial  uint64                    // From TakeSerials, for all of its choices.
}

// Run cuts a batch into requests that the API's limits allow, and has send make
// each: that of the prompts from start to end. Several run at once, and the first
// error cancels the others. A refusal counts prompts from the start of the batch.
func (m *Model) Run(ctx context.Context, b Batch, send func(ctx context.Context, start, end int) error) error {
	n := b.choices()
	return run(ctx, b.split(m.MaxModelLen()), n, len(b.Sizes), func(ctx context.Context, start, end int) error {
		return send(client.WithSerial(ctx, b.Serial+uint64(start*n)), start, end)
	})
}

// RunInputs is Run for texts to embed, classify or score. sizes is as in a Batch.
func (m *Model) RunInputs(ctx context.Context, sizes []int, send func(ctx context.Context, start, end int) error) error {
	parts := func(yield func(start, end int) bool) {
		for start, end := 0, 0; start < len(sizes); start = end {
			sum := sizes[start]
			for end = start + 1; end < min(len(sizes), start+maxInputs) && sum+sizes[end] <= maxElements; end++ {
				sum += sizes[end]
			}
			if !yield(start, end) {
				return
			}
		}
	}
	return run(ctx, parts, 1, len(sizes), send)
}

// run sends the parts of a call that has total prompts, with n choices for each.
func run(ctx context.Context, parts iter.Seq2[int, int], n, total int, send func(ctx context.Context, start, end int) error) error {
	group, running := errgroup.WithContext(ctx)
	underWay := semaphore.NewWeighted(2 * window) // However large they are, the next request waits behind the one that runs.
	for start, end := range parts {
		weight := int64(min((end-start)*n, window))
		if err := underWay.Acquire(running, weight); err != nil {
			return cmp.Or(group.Wait(), err)
		}
		group.Go(func() error {
			defer underWay.Release(weight)
			return Locate(send(running, start, end), start, end, total)
		})
	}
	return group.Wait()
}

// choices is n, made safe to count with. The replica refuses one that is out of range.
func (b Batch) choices() int { return min(max(b.Request.Choices(), 1), openai.MaxN) }

// load is what a request counts for against each limit.
type load struct{ choices, elements, promptBytes, replyBytes int }

func (l load) plus(m load) load {
	return load{l.choices + m.choices, l.elements + m.elements, l.promptBytes + m.promptBytes, l.replyBytes + m.replyBytes}
}

// split gives the start and end of each request. It assumes that every choice runs to
// its limit and that nobody reads a stream, so only a lone prompt can outgrow a reply's limits.
func (b Batch) split(contextLen int) iter.Seq2[int, int] {
	r, n, cost := b.Request, b.choices(), b.Request.ReplyCost()
	maxTokens := contextLen
	if limit := r.MaxTokens.Or(openai.AtMost(openai.DefaultCompletionTokens)).Tokens; limit != nil {
		maxTokens = min(max(*limit, 0), contextLen)
	}
	fits := func(l load) bool {
		return l.choices <= maxChoices && l.elements <= maxElements && l.promptBytes <= maxReplyBytes &&
			(l.replyBytes <= maxReplyBytes || r.Stream && l.replyBytes <= maxUnreadBytes)
	}
	return func(yield func(start, end int) bool) {
		start, sum := 0, load{}
		for i, size := range b.Sizes {
			size += 2 // A tokenizer may add a start token and a space.
			tokens := min(size, contextLen)
			own := load{n, n * (size + r.ListedTokens()), n * cost.Of(tokens, 0), n * cost.Of(tokens, maxTokens)}
			if sum = sum.plus(own); i > start && !fits(sum) {
				if !yield(start, i) {
					return
				}
				start, sum = i, own
			}
		}
		if start < len(b.Sizes) {
			yield(start, len(b.Sizes))
		}
	}
}
