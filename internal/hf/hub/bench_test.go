package hub_test

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"log"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// TestMain trusts httptest's certificate as a user would trust a mirror's, so that the client's own transport is tested.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "hub")
	if err != nil {
		log.Fatal(err)
	}
	server, path := httptest.NewTLSServer(nil), filepath.Join(dir, "roots.pem")
	server.Close()
	if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		log.Fatal(err)
	}
	_ = os.Setenv("SSL_CERT_FILE", path) // It fails only for a malformed name.
	goleak.VerifyTestMain(m, goleak.Cleanup(func(status int) {
		os.RemoveAll(dir)
		os.Exit(status)
	}))
}

// useHTTPS moves the Hub to a server that offers HTTP/2, as the real one does. A rate above 0 limits each connection, in bytes a second.
func (w *world) useHTTPS(rate int) {
	server := httptest.NewUnstartedServer(w.Hub)
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	if rate > 0 {
		server.Listener = slowListener{server.Listener, rate}
	}
	server.StartTLS()
	w.t.Cleanup(server.Close)
	w.set("HF_ENDPOINT=" + server.URL)
}

type slowListener struct {
	net.Listener
	rate int
}

func (l slowListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return &slowConn{Conn: conn, rate: l.rate}, err
}

type slowConn struct {
	net.Conn
	rate int
	due  time.Time // When all that has been written would have been sent.
}

func (c *slowConn) Write(data []byte) (int, error) {
	if idle := time.Now().Add(-10 * time.Millisecond); c.due.Before(idle) { // An idle connection saves up next to nothing.
		c.due = idle
	}
	c.due = c.due.Add(time.Duration(len(data)) * time.Second / time.Duration(c.rate))
	time.Sleep(time.Until(c.due))
	return c.Conn.Write(data)
}

// BenchmarkDownload fetches and verifies 128 MiB, where each connection carries 5 MB/s.
func BenchmarkDownload(b *testing.B) {
	const size = 128 << 20
	for _, count := range []int{1, 64} {
		b.Run(fmt.Sprintf("files=%d", count), func(b *testing.B) {
			files := map[string][]byte{}
			for i := range count {
				files[fmt.Sprint("shard", i)] = noise(byte(i), size/count)
			}
			w := worldOf(b, files)
			w.files = nil // The client has checked their hashes, and comparing them is not its work.
			w.useHTTPS(5e6)
			b.SetBytes(size)
			for b.Loop() {
				w.config.CacheDir = b.TempDir()
				w.succeeds()
			}
		})
	}
}
