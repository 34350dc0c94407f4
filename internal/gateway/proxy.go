package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/stall"
)

// proxy has one of the apps answer a request. It returns an error only if it
// hasn't begun to reply.
func (g *Gateway) proxy(w http.ResponseWriter, r *http.Request, apps *group, route string) error {
	peer := newPeer(w)
	body, err := g.hold(r, peer.reader(r))
	if err != nil {
		return err
	}
	defer body.release()
	if id := requestIDOf(body.data); id != "" && r.Header.Get(idHeader) == "" {
		setID(w, id)
	}
	x := &exchange{peer: peer, request: r, route: route, began: time.Now()}
	if err := g.choose(x, apps, body.data); err != nil {
		return err
	}
	g.carryOut(x, body)
	return nil
}

// carryOut has the exchange's app answer, or else answers with the failure.
func (g *Gateway) carryOut(x *exchange, body *body) {
	x.app.ongoing.Add(1)
	defer x.app.ongoing.Add(-1)
	err := g.forward(x, body)
	if err != nil {
		x.failure = failure(err)
	}
	g.logExchange(x)
	if err != nil {
		x.fail(x.route, x.failure)
	}
}

// choose gives an exchange the model that its request names, and an app.
func (g *Gateway) choose(x *exchange, apps *group, body []byte) (err error) {
	r := x.request
	if x.model, err = modelOf(body); err != nil {
		return err
	}
	if r.Method == http.MethodGet {
		x.model = r.URL.Query().Get("model")
	}
	candidates, isAdapter, err := g.findModel(apps, x.model)
	if err != nil {
		// Broken JSON names no model either, and that is the more useful thing to say.
		if r.Method == http.MethodPost {
			if malformed := openai.Unmarshal(body, &struct{}{}); malformed != nil {
				return malformed
			}
		}
		return err
	}
	x.app, x.adapted = apps.pick(candidates, g.replicas), isAdapter
	return nil
}

func (g *Gateway) replicas(app string) int { return len(g.config.Fleet.Peek(app)) }

// awaitModel returns once an app's former model takes no more requests, or fails if the app has gone back to it.
func (g *Gateway) awaitModel(ctx context.Context, app *target) error {
	now := g.changed(app.Name, nil)
	if now.Model == app.Model {
		if err := g.config.Fleet.Load(ctx, app.Name); err != nil {
			return err
		}
		now = g.changed(app.Name, nil)
	}
	if now.Model != app.Model {
		return fmt.Errorf("app %s doesn't run %s: %s", app.Name, app.Model, cmp.Or(now.Reason, "the change to that model failed or was undone"))
	}
	app.kept.Store(nil)
	return nil
}

// forward sends the request on, and the reply back. A client that hangs up
// ends the request's context, and with it the replica's work.
func (g *Gateway) forward(x *exchange, body *body) (err error) {
	ctx := x.request.Context()
	if limit := g.config.RequestTimeout; limit > 0 {
		var stop context.CancelFunc
		ctx, stop = stall.WithTimeoutCause(ctx, limit,
			openai.Errorf(http.StatusRequestTimeout, "the request took longer than this server's limit of %v", limit))
		defer stop()
	}
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = context.Cause(ctx)
		}
	}()

	if x.app.isNew(x.model) {
		if err := g.awaitModel(ctx, x.app); err != nil {
			return err
		}
	}
	sending := ctx
	if x.adapted {
		if sending, err = g.config.Fleet.WithAdapter(ctx, x.app.Name, x.model); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(sending, x.request.Method, "http://replica", nil)
	if err != nil {
		return err
	}
	request.URL.Path = x.route
	body.attach(request)
	if x.verbatim {
		x.copyRequest(request)
	} else { // None of the client's headers but its id go further, so its key doesn't.
		request.Header.Set("Content-Type", "application/json")
	}
	request.Header.Set(openai.GatewayIDHeader, x.Header().Get(idHeader))
	if x.request.Header.Get(idHeader) != "" {
		request.Header.Set(idHeader, x.Header().Get(idHeader))
	}
	response, err := x.app.transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if x.verbatim {
		return x.answerVerbatim(response, g.config.RootPath)
	}
	return x.answer(response)
}

// answer passes a replica's reply to the client.
func (x *exchange) answer(response *http.Response) error {
	x.status = response.StatusCode
	kind := response.Header.Get("Content-Type")
	if strings.HasPrefix(kind, "application/json") || x.status != http.StatusOK {
		return x.answerPlain(response, kind)
	}

	x.Header().Set("Cache-Control", "no-cache")
	x.Header().Set("X-Accel-Buffering", "no") // Or nginx holds the stream back.
	x.begin(x.status, kind)
	return relay(response.Body, func(lines []byte) error { return x.send(x.noteLines(lines)) })
}

// maxHeldReply is the most of a plain reply that the gateway holds at once.
const maxHeldReply = 1 << 20

// answerPlain passes on a reply that isn't a stream. One of the usual size is read
// whole first, so that a failure can still be the status. A larger one goes a part
// at a time, and so stays within its replica's budget while a slow client reads it.
func (x *exchange) answerPlain(response *http.Response, kind string) error {
	var part bytes.Buffer
	for {
		part.Reset()
		if _, err := part.ReadFrom(io.LimitReader(response.Body, maxHeldReply)); err != nil {
			return err
		}
		last := part.Len() < maxHeldReply
		if !x.begun {
			x.noteReply(response, part.Bytes())
			if last {
				x.Header().Set("Content-Length", strconv.Itoa(part.Len()))
			}
			x.begin(x.status, kind)
		}
		if err := x.send(part.Bytes()); err != nil || last {
			return err
		}
	}
}

// relay passes a stream on as it comes. What has piled up goes in one write, so
// the busier the gateway is, the less a chunk costs. Only whole lines are sent
// before the end, so that an error can follow them.
func relay(stream io.Reader, send func([]byte) error) error {
	const size = 4 << 10 // Each of thousands of streams has a buffer.
	for held := make([]byte, 0, size); ; held = slices.Grow(held, size/2) {
		n, err := stream.Read(held[len(held):cap(held)])
		newline := bytes.LastIndexByte(held[len(held):][:n], '\n')
		whole := len(held) + newline + 1
		held = held[:len(held)+n]
		if errors.Is(err, io.EOF) {
			return send(held)
		}
		if newline >= 0 {
			if err := send(held[:whole]); err != nil {
				return err
			}
			held = append(held[:0], held[whole:]...)
		}
		if err != nil {
			return err
		}
	}
}
