package gateway

import (
	"errors"
	"net"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/stall"
)

// patientListener gives connections whose deadlines count only time that the
// process had. Without it, a server that thaws from a long freeze would drop every
// client that it was reading from or writing to.
type patientListener struct{ net.Listener }

func (l patientListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &patientConn{Conn: conn, read: deadline{apply: conn.SetReadDeadline}, write: deadline{apply: conn.SetWriteDeadline}}, nil
}

type patientConn struct {
	net.Conn
	read, write deadline
}

func (c *patientConn) SetReadDeadline(t time.Time) error  { return c.read.set(t) }
func (c *patientConn) SetWriteDeadline(t time.Time) error { return c.write.set(t) }
func (c *patientConn) SetDeadline(t time.Time) error {
	return errors.Join(c.read.set(t), c.write.set(t))
}

func (c *patientConn) Close() error {
	err := c.Conn.Close()
	_ = c.SetDeadline(time.Time{}) // This only stops the timers.
	return err
}

// CloseWrite lets net/http get a refusal to a client that is still sending.
func (c *patientConn) CloseWrite() error {
	if conn, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return errors.ErrUnsupported
}

// deadline is one direction of a connection. The socket itself has either no deadline or one that has passed.
type deadline struct {
	apply func(time.Time) error

	mu    sync.Mutex
	timer *stall.Timer // Nil unless a deadline lies ahead.
}

func (d *deadline) set(t time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.timer != nil {
		d.timer.Stop()
		d.timer = nil
	}
	left := time.Until(t)
	if t.IsZero() || left <= 0 {
		return d.apply(t)
	}
	if err := d.apply(time.Time{}); err != nil {
		return err
	}
	var timer *stall.Timer
	timer = stall.AfterFunc(left, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if d.timer == timer { // The deadline may have moved while this waited for the lock.
			_ = d.apply(t)
		}
	})
	d.timer = timer
	return nil
}
