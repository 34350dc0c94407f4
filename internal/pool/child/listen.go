package child

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// phase is how far a child has come.
type phase int

const (
	spawned phase = iota
	spare
	starting
	running
)

// handshakeTimeout allows for the init functions of a program that imports hotseat. Hotseat's own take milliseconds.
const handshakeTimeout = 20 * time.Second

func (p *Process) timeout(now phase) time.Duration {
	return [...]time.Duration{min(handshakeTimeout, p.config.StartTimeout), p.config.RunTimeout, p.config.StartTimeout, p.config.RunTimeout}[now]
}

// listen passes on the child's messages until there is a reason to end it.
func (p *Process) listen() (now phase, err error) {
	decoder := json.NewDecoder(readerFunc(func(b []byte) (int, error) { return wire.ReadWithin(p.link.Lifeline, b, p.timeout(now)) }))
	for {
		var message wire.Message
		if err := decoder.Decode(&message); err != nil {
			return now, err
		}
		switch {
		case now == spawned && message.Hello != wire.Version:
			return now, failure{fmt.Errorf("%s is another version of hotseat (protocol %d, not %d): use the one that this program was built with",
				p.program, message.Hello, wire.Version)}
		case now == spawned && p.config.Spare != nil:
			now = spare
		case now == spare && message.Taken:
			now, p.config = starting, *p.next.Load()
		case now == spawned:
			now = starting
		case message.Failure != "":
			return now, failure{cmp.Or(message.Fault, &fault.Error{Message: message.Failure})}
		case message.Event != nil:
			p.config.Report.Report(*message.Event)
		case message.Ready != nil && now == starting:
			now = running
			p.ready <- *message.Ready
		case message.Resized != nil:
			p.resized <- *message.Resized
		case message.Demand != nil && p.config.Demand != nil:
			p.config.Demand(*message.Demand)
		}
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(b []byte) (int, error) { return f(b) }
