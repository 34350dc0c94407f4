package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/gateway/config"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	headerTimeout    = 30 * time.Second
	defaultKeepAlive = 90 * time.Second // As Ray Serve's.
	maxHeaderBytes   = 64 << 10

	// maxClients bounds the memory of connections that are idle or still sending headers, which
	// no request is charged for. It is more than the requests that the server's memory admits.
	maxClients = 1 << 15

	// cutOffGrace is how long the requests that a shutdown cuts off have to hear why.
	cutOffGrace = time.Second
)

var errShutdown = errors.New("the server shut down before the request could finish")

// Listen binds a host and port, with TLS if there is a certificate, and gives the URL that it got.
func Listen(h config.HTTP) (listener net.Listener, url string, err error) {
	var secure *tls.Config
	switch {
	case h.CertFile != "":
		pair, err := tls.LoadX509KeyPair(h.CertFile, cmp.Or(h.KeyFile, h.CertFile))
		if err != nil {
			return nil, "", fmt.Errorf("reading the certificate %s and its key: %w", h.CertFile, err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{pair}}
	case h.KeyFile != "":
		return nil, "", fmt.Errorf("the key %s has no certificate: give --ssl-certfile too", h.KeyFile)
	}

	if _, err := strconv.ParseUint(h.Port, 10, 16); err != nil {
		return nil, "", fmt.Errorf("the port is %q: use a number up to 65535, or 0 for any free one", h.Port)
	}
	listener, err = net.Listen("tcp", net.JoinHostPort(h.Host, h.Port))
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, "", fmt.Errorf("port %s on %s is already in use: stop the server that has it, or choose another with --port", h.Port, h.Host)
	case errors.Is(err, syscall.EACCES):
		return nil, "", fmt.Errorf("this user may not listen on port %s: choose one from 1024 up with --port", h.Port)
	case err != nil:
		return nil, "", err
	}
	address := net.JoinHostPort(h.Host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	listener = patientListener{listener}
	if secure != nil {
		return tls.NewListener(listener, secure), "https://" + address, nil
	}
	return listener, "http://" + address, nil
}

// Timeouts are those of a server that its user may choose.
type Timeouts struct {
	KeepAlive time.Duration // How long an idle connection stays open. The default is 90 s.
	Shutdown  time.Duration // How long accepted requests have to finish.
}

// Serve answers on a listener until ctx ends. Then it takes no more requests,
// finishes those that it has, up to the deadline, and closes the fleet.
func (g *Gateway) Serve(ctx context.Context, listener net.Listener, timeouts Timeouts) error {
	g.exposed.Store(!isLoopback(listener.Addr().String()))
	requests, cutOff := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cutOff(nil)
	server := &http.Server{
		Handler:           g,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       stallTimeout, // For bodies that no handler reads. Those that read one move the deadline.
		WriteTimeout:      stallTimeout, // For replies that come at once. A handler that may wait replies through a peer.
		IdleTimeout:       cmp.Or(timeouts.KeepAlive, defaultKeepAlive),
		MaxHeaderBytes:    maxHeaderBytes,
		ErrorLog:          slog.NewLogLogger(g.config.Log.Handler(), slog.LevelWarn),
	}
	limitClients(ctx, server, min(fleet.OpenFileLimit()/2, maxClients))
	defer g.config.Fleet.Close()
	defer server.Close()
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}

	var grace time.Duration // None for requests that wait for apps which will now never come.
	if g.routes.Load() != nil {
		grace = timeouts.Shutdown
		g.config.Log.Info("shutting down", "deadline", grace)
	}
	if !shutdown(server, grace) {
		cutOff(errShutdown)
		shutdown(server, cutOffGrace)
	}
	<-served
	return nil
}

// shutdown reports whether every request ended within the limit.
func shutdown(server *http.Server, limit time.Duration) bool {
	ctx, cancel := stall.WithTimeout(context.Background(), limit)
	defer cancel()
	return server.Shutdown(ctx) == nil
}
