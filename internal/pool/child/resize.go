package child

import (
	"encoding/json"
	"fmt"

	"github.com/hotseat/hotseat/internal/replica/wire"
)

// Resize gives a ready replica's KV cache another of its plan's Sizes, and returns once the memory has been
// given back or taken. After an error the cache has the size that it had, or else the replica has ended.
// The replica's own deadline on a step bounds the wait.
func (p *Process) Resize(size int) error {
	p.resizing.Lock()
	defer p.resizing.Unlock()
	_ = json.NewEncoder(p.link.Lifeline).Encode(wire.Resize{Size: size}) // If the child can't read it, listen learns why.
	select {
	case answer := <-p.resized:
		if answer.Failure != "" {
			return fmt.Errorf("%s: %s", p.config.Label, answer.Failure)
		}
		return nil
	case <-p.done:
		return p.cause()
	}
}
