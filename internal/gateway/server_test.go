package gateway

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// pipeListener accepts the connections that are sent to it. Unlike sockets, pipes work with a fake clock.
type pipeListener struct {
	conns chan net.Conn
	close func()
}

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error   { l.close(); return nil }
func (l pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

// connect serves one connection until the test ends, and gives the client's end.
func connect(t *testing.T, f *fixture) net.Conn {
	conns := make(chan net.Conn)
	var serving sync.WaitGroup
	t.Cleanup(serving.Wait)
	serving.Go(func() {
		_ = f.Serve(t.Context(), patientListener{pipeListener{conns, sync.OnceFunc(func() { close(conns) })}}, Timeouts{})
	})
	client, server := net.Pipe()
	conns <- server
	return client
}

func TestOnlyAReaderThatStallsIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Config{})
		dropped := make(chan time.Time)
		f.own.HandleFunc("/ticks", func(w http.ResponseWriter, _ *http.Request) {
			for p := newPeer(w); p.send([]byte("tick")) == nil; {
				time.Sleep(2 * stallTimeout) // The server's own silence doesn't count.
			}
			dropped <- time.Now()
		})
		client, began := connect(t, f), time.Now()
		fmt.Fprint(client, "GET /ticks HTTP/1.1\r\nHost: localhost\r\n\r\n")
		for range 3 {
			if _, err := client.Read(make([]byte, 1024)); err != nil {
				t.Fatal(err)
			}
		}
		if took, want := (<-dropped).Sub(began), 3*2*stallTimeout+stallTimeout; took != want {
			t.Errorf("it was dropped after %v, want %v", took, want)
		}
	})
}

func TestSilentClientsAreDropped(t *testing.T) {
	const head = " HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\n"
	for name, c := range map[string]struct {
		pieces []string // Sent 50 s apart.
		reply  string
		closed time.Duration
	}{
		"in the headers":           {[]string{"POST /generate HTTP/1.1\r\n"}, "", headerTimeout},
		"in the body":              {[]string{"POST /generate" + head + "{"}, "400 Bad Request", stallTimeout},
		"in a body that is unread": {[]string{"GET /version" + head}, "", stallTimeout},
		"after a slow request":     {[]string{"POST /generate" + head + "{", " ", " ", "}"}, "names no model", 150*time.Second + defaultKeepAlive},
		"with too many headers":    {[]string{"GET / HTTP/1.1\r\nLong: " + strings.Repeat("x", 2*maxHeaderBytes)}, "431", 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var running sync.WaitGroup
				defer running.Wait()
				client := connect(t, newFixture(t, Config{}).apply())
				running.Go(func() {
					for _, piece := range c.pieces {
						fmt.Fprint(client, piece)
						time.Sleep(50 * time.Second)
					}
				})
				began := time.Now()
				reply, _ := io.ReadAll(client)
				if took := time.Since(began).Truncate(time.Second); !strings.Contains(string(reply), c.reply) || took != c.closed {
					t.Errorf("closed after %v, want %v; the reply was %q", took, c.closed, reply)
				}
			})
		})
	}
}

func TestEveryRouteDropsAClientThatNeverReads(t *testing.T) {
	for _, request := range []string{"GET /health", "GET /metrics", "GET /ui/", "GET /v1/models", "GET /absent", "POST /generate"} {
		synctest.Test(t, func(t *testing.T) {
			client := connect(t, newFixture(t, Config{}).apply())
			defer client.Close()
			fmt.Fprint(client, request+" HTTP/1.1\r\nHost: localhost\r\n\r\n")
			time.Sleep(stallTimeout + time.Second)
			if reply, _ := io.ReadAll(client); len(reply) > 0 {
				t.Errorf("%s still waited to send %.30q", request, reply)
			}
		})
	}
}

func TestALongWaitIsNotTheClientsStall(t *testing.T) {
	for request, want := range map[string]string{"GET /v1/models": "200 OK", "GET /absent": "404", "POST /admin/apps/a/unload": "no app named"} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, Config{APIKeys: []string{"key"}})
			client := connect(t, f)
			fmt.Fprint(client, request+" HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer key\r\n\r\n")
			time.Sleep(2 * stallTimeout) // Each waits for the first apps.
			f.apply()
			if reply, _ := io.ReadAll(client); !strings.Contains(string(reply), want) {
				t.Errorf("%s got %q, want %s", request, reply, want)
			}
		})
	}
}
