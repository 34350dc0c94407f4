package mesh

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/stall"
)

// Channel is what a connection is for. All of a process's channels share its one port.
type Channel string

// The channels.
const (
	Lifeline Channel = "hotseat-lifeline" // Carries the owner's order, and then heartbeats both ways.
	HTTP     Channel = "hotseat-http"     // Carries the owner's requests to the first process.
	parts    Channel = "hotseat-parts"    // Carries partial sums between every two processes.
	steps    Channel = "hotseat-steps"    // Carries steps from the first process to each of the others.
)

// acceptPause is the wait after a failure to accept, such as a lack of descriptors.
const acceptPause = 50 * time.Millisecond

// Port is a process's listening end. One goroutine accepts, and each connection
// has another until its handshake is done and it has been taken. Close waits for all.
type Port struct {
	Contact

	listener net.Listener
	channels map[Channel]chan net.Conn
	closed   context.Context
	close    context.CancelFunc
	workers  sync.WaitGroup
}

// Listen opens a port on host that only the holder of the trusted key can use.
// ports is a range such as 30000-30099, or empty for any.
func Listen(host, ports, trusted string) (*Port, error) {
	key, p := NewKey(), &Port{channels: map[Channel]chan net.Conn{}}
	config, err := key.config(trusted, string(Lifeline), string(HTTP), string(parts), string(steps))
	if err != nil {
		return nil, err
	}
	for _, name := range config.NextProtos {
		p.channels[Channel(name)] = make(chan net.Conn)
	}
	if p.listener, err = listenWithin(host, ports); err != nil {
		return nil, err
	}
	p.Contact = Contact{Address: p.listener.Addr().String(), Fingerprint: key.Fingerprint()}
	p.closed, p.close = context.WithCancel(context.Background())
	p.workers.Go(func() { p.accept(config) })
	return p, nil
}

// ParsePorts reads a range as Listen takes it.
func ParsePorts(ports string) (first, last int, err error) {
	if ports == "" {
		return 0, 0, nil
	}
	low, high, _ := strings.Cut(ports, "-")
	first, _ = strconv.Atoi(low)
	last, _ = strconv.Atoi(high)
	if first < 1 || last < first || last > 65535 {
		return 0, 0, fmt.Errorf("%q is not a range of ports, such as 30000-30099", ports)
	}
	return first, last, nil
}

func listenWithin(host, ports string) (listener net.Listener, err error) {
	first, last, err := ParsePorts(ports)
	if err != nil {
		return nil, err
	}
	for port := first; port <= last; port++ {
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port))); err == nil {
			return listener, nil
		}
	}
	return nil, fmt.Errorf("none of the ports from %d to %d can be used: %w", first, last, err)
}

func (p *Port) accept(config *tls.Config) {
	for {
		raw, err := p.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		default:
			p.workers.Go(func() { p.admit(tls.Server(raw, config)) })
		}
	}
}

// admit hands a connection to its channel once the caller has proved who it is.
func (p *Port) admit(c *tls.Conn) {
	ctx, cancel := stall.WithTimeout(p.closed, connectTimeout)
	defer cancel()
	if c.HandshakeContext(ctx) == nil {
		select {
		case p.channels[Channel(c.ConnectionState().NegotiatedProtocol)] <- conn{c}:
			return
		case <-ctx.Done():
		}
	}
	c.NetConn().Close()
}

// Accept waits for a connection to one channel.
func (p *Port) Accept(ctx context.Context, channel Channel) (net.Conn, error) {
	select {
	case c := <-p.channels[channel]:
		return c, nil
	case <-p.closed.Done():
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Close stops listening. Connections that have been accepted stay open.
func (p *Port) Close() error {
	p.close()
	defer p.workers.Wait()
	return p.listener.Close()
}

// Listener gives one channel as a net.Listener. Closing it closes the port.
func (p *Port) Listener(channel Channel) net.Listener { return listener{p, channel} }

type listener struct {
	*Port
	channel Channel
}

func (l listener) Accept() (net.Conn, error) { return l.Port.Accept(context.Background(), l.channel) }
func (l listener) Addr() net.Addr            { return l.listener.Addr() }
