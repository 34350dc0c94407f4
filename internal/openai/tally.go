package openai

import (
	"bytes"
	"fmt"
	"strconv"
)

const (
	// GatewayIDHeader is the id that a gateway's log has for a request. A replica
	// names its reply by it if the client chose no id, and reports a Tally.
	GatewayIDHeader = "Hotseat-Request-Id"
	// TallyHeader has the Tally of a reply that isn't a stream.
	TallyHeader = "Hotseat-Tokens"
	// TallyPrefix starts a stream's line that has its Tally so far. The gateway
	// takes these lines out, and so has the counts even if the replica dies.
	TallyPrefix = ": hotseat-tokens "
)

// Tally is a request's token counts, on their way from a replica to the gateway's log.
type Tally struct{ Prompt, Completion int64 }

func (t Tally) String() string { return fmt.Sprint(t.Prompt, t.Completion) }

// ParseTally reads what String wrote, and reports whether it was that.
func ParseTally(text []byte) (Tally, bool) {
	first, second, _ := bytes.Cut(bytes.TrimSpace(text), []byte(" "))
	prompt, errPrompt := strconv.ParseInt(string(first), 10, 64)
	completion, errCompletion := strconv.ParseInt(string(second), 10, 64)
	return Tally{prompt, completion}, errPrompt == nil && errCompletion == nil
}
