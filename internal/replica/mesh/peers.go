package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/stall"
)

// Member is one of a replica's processes.
type Member struct {
	Contact
	Node  string
	Ranks plan.Span
}

// Peers is one process's connections to all the others. It is a device.Peers.
type Peers struct {
	// ErrorDelay holds back the error of a connection that is lost. The owner can use
	// that time to find the cause and end the replica, which lets it retry
	// requests that this process would have answered with the error.
	ErrorDelay time.Duration

	self  int
	links []link // By member. The process's own has no connection.
	steps []link // The first process has a link to each of the others, and each of those has the link from the first.

	outgoing []byte
	parts    [][]byte
}

// link is a connection whose errors name the node at its other end.
type link struct {
	net.Conn
	node  string
	peers *Peers
}

func (l link) Read(b []byte) (int, error) {
	n, err := l.Conn.Read(b)
	return n, l.withNode(err)
}

func (l link) Write(b []byte) (int, error) {
	n, err := l.Conn.Write(b)
	return n, l.withNode(err)
}

// withNode names the lost node in an error. Even io.EOF counts as a loss, since only the owner ends a member.
func (l link) withNode(err error) error {
	if err == nil {
		return nil
	}
	if !errors.Is(err, net.ErrClosed) {
		time.Sleep(l.peers.ErrorDelay)
	}
	return fmt.Errorf("the connection to node %s was lost (%s)", l.node, err.Error())
}

// Join connects members[self], which listens on port, to the other members.
// Each member dials those after it, and accepts those before it.
func Join(ctx context.Context, port *Port, key Key, members []Member, self int) (_ *Peers, err error) {
	ctx, cancel := stall.WithTimeoutCause(ctx, 2*connectTimeout, fmt.Errorf("the other nodes didn't connect to %s within %s", port.Address, 2*connectTimeout))
	defer cancel()
	p := &Peers{self: self, links: make([]link, len(members)), parts: make([][]byte, len(members))}
	defer func() {
		if err != nil {
			p.Close()
		}
	}()
	if err := p.dialLater(ctx, key, members); err != nil {
		return nil, err
	}
	return p, p.acceptEarlier(ctx, port, members)
}

func (p *Peers) dialLater(ctx context.Context, key Key, members []Member) error {
	for i := p.self + 1; i < len(members); i++ {
		to := members[i]
		c, err := key.Dial(ctx, to.Contact, parts)
		if err == nil {
			p.links[i] = link{c, to.Node, p}
			err = binary.Write(c, binary.LittleEndian, uint32(p.self))
		}
		if err == nil && p.self == 0 {
			c, err = key.Dial(ctx, to.Contact, steps)
			p.steps = append(p.steps, link{c, to.Node, p})
		}
		if err != nil {
			return fmt.Errorf("node %s can't be reached: %w", to.Node, err)
		}
	}
	return nil
}

func (p *Peers) acceptEarlier(ctx context.Context, port *Port, members []Member) error {
	if p.self == 0 {
		return nil
	}
	c, err := port.Accept(ctx, steps)
	if err != nil {
		return err
	}
	p.steps = []link{{c, members[0].Node, p}}
	for range p.self {
		if c, err = port.Accept(ctx, parts); err != nil {
			return err
		}
		var from uint32
		if err := binary.Read(c, binary.LittleEndian, &from); err != nil {
			c.Close()
			return fmt.Errorf("greeting the node at %s: %w", c.RemoteAddr(), err)
		}
		p.links[from] = link{c, members[from].Node, p}
	}
	return nil
}

// Followers copies what the first process writes to every other one's Leader.
func (p *Peers) Followers() io.Writer {
	var writers []io.Writer
	for _, l := range p.steps {
		writers = append(writers, l)
	}
	return io.MultiWriter(writers...)
}

// Leader gives any other process what the first writes to Followers.
func (p *Peers) Leader() io.Reader { return p.steps[0] }

// Exchange implements device.Peers. Each message is its length, then its bytes.
func (p *Peers) Exchange(mine []byte) ([][]byte, error) {
	p.outgoing = append(binary.LittleEndian.AppendUint64(p.outgoing[:0], uint64(len(mine))), mine...)
	p.parts[p.self] = p.outgoing[8:]

	// All send and receive at once, or two large messages would wait for each other.
	outcomes := make(chan error, 2*(len(p.links)-1))
	for i, l := range p.links {
		if i != p.self {
			go func() { _, err := l.Write(p.outgoing); outcomes <- err }()
			go func() { outcomes <- p.receive(i) }()
		}
	}
	var first error
	for range cap(outcomes) {
		if err := <-outcomes; err != nil && first == nil {
			first = err
			p.Close() // Closing cuts the other transfers short.
		}
	}
	return p.parts, first
}

func (p *Peers) receive(from int) error {
	var size uint64
	if err := binary.Read(p.links[from], binary.LittleEndian, &size); err != nil {
		return err
	}
	p.parts[from] = slices.Grow(p.parts[from][:0], int(size))[:size]
	_, err := io.ReadFull(p.links[from], p.parts[from])
	return err
}

// Close ends every connection, and so every call that is waiting, here and in the other processes.
func (p *Peers) Close() {
	for _, l := range slices.Concat(p.links, p.steps) {
		if l.Conn != nil {
			l.Close()
		}
	}
}
