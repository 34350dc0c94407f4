package gateway

import (
	"context"
	"net"
	"net/http"
)

// limitClients keeps a server to that many connections, until ctx ends. Without it,
// clients could take every descriptor and leave none for reaching a replica. Further
// clients wait in the listener's backlog. Only half may be kept alive, so idle ones can't shut them out.
func limitClients(ctx context.Context, server *http.Server, most int) {
	open, handler := make(chan struct{}, most), server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if 2*len(open) > most {
			w.Header().Set("Connection", "close")
		}
		handler.ServeHTTP(w, r)
	})
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew: // The loop that accepts calls this, so waiting here holds back the next client.
			select {
			case open <- struct{}{}:
			case <-ctx.Done():
			}
		case http.StateClosed, http.StateHijacked:
			select {
			case <-open:
			case <-ctx.Done():
			}
		}
	}
}
