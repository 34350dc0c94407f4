package hub

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// download is one blob on its way into the cache.
type download struct {
	snapshot *Snapshot
	name     string
	blob     blob
	path     string
	meter    *meter
	unlocked bool // The filesystem has no locks.
}

// run downloads the blob, starting from whatever an earlier run left.
func (d *download) run(ctx context.Context) error {
	stem := d.path
	if d.unlocked { // Others may be writing too, so this run shares nothing.
		stem += "." + rand.Text()
		defer os.Remove(stem + piecesEnding)
		defer os.Remove(stem + countsEnding)
	}
	file, err := openPartial(stem, d.blob.Size)
	if err != nil {
		return err
	}
	defer file.close()
	for {
		resumed := file.total > 0
		d.meter.set(d.name, file.total)
		sum, err := d.transfer(ctx, file)
		if err != nil {
			return err
		}
		if sum == d.blob.id() {
			return file.finish(d.path)
		}
		if err := file.clear(); err != nil {
			return err
		}
		if !resumed { // Otherwise the earlier run's bytes may be at fault.
			return fmt.Errorf("%s of %s arrived corrupt, with the hash %s in place of %s: try again, and check any proxy or mirror", d.name, d.snapshot.id, sum, d.blob.id())
		}
	}
}

// A transfer fills what a partial lacks. Workers take its pieces in order, each
// over a connection of its own, and one more goroutine hashes behind them.
//
// It starts with one worker, whose answer shows where the Hub keeps the blob and
// whether that server takes ranges. If it does, the other workers start.
type transfer struct {
	*download
	file  *partial
	group *errgroup.Group

	startWorker func()
	spread      atomic.Bool            // The other workers have started.
	taken       atomic.Int64           // How many pieces workers have taken.
	storage     atomic.Pointer[string] // Where the Hub last redirected to. Asking there spares the Hub's rate limit.
	grown       chan struct{}          // Tells the hashing goroutine that more has arrived.
}

// transfer completes the file, and gives its hash.
func (d *download) transfer(ctx context.Context, file *partial) (sum string, err error) {
	t := &transfer{download: d, file: file, grown: make(chan struct{}, 1)}
	t.group, ctx = errgroup.WithContext(ctx)
	t.startWorker = func() { t.group.Go(func() error { return t.work(ctx) }) }
	t.startWorker()
	t.group.Go(func() (err error) {
		sum, err = t.hash(ctx)
		return err
	})
	err = t.group.Wait()
	return sum, err
}

func (t *transfer) hash(ctx context.Context) (string, error) {
	h, buffer := t.blob.newHash(), make([]byte, min(t.blob.Size, bufferSize))
	for done := int64(0); done < t.blob.Size; {
		if ctx.Err() != nil {
			return "", context.Cause(ctx)
		}
		end, _ := t.file.missing(int(done / t.file.piece))
		if end == done {
			select {
			case <-t.grown:
			case <-ctx.Done():
			}
			continue
		}
		n, err := t.file.data.ReadAt(buffer[:min(end-done, bufferSize)], done)
		if err != nil {
			return "", err
		}
		h.Write(buffer[:n])
		done += int64(n)
	}
	return hex.EncodeToString(h.Sum(nil)), nil
}

// work fetches pieces until none is left. It takes a connection before a piece, so the earliest pieces are those under way.
func (t *transfer) work(ctx context.Context) (err error) {
	client := t.snapshot.client
	for more := true; more && err == nil; {
		if client.connections.Acquire(ctx, 1) != nil {
			return context.Cause(ctx)
		}
		piece := int(t.taken.Add(1) - 1)
		if more = piece < len(t.file.arrived); more {
			what := fmt.Sprintf("downloading %s of %s", t.name, t.snapshot.id)
			err = client.retry(ctx, what, client.fileTimeout, func(a *attempt) error { return t.request(a, piece) })
		}
		client.connections.Release(1)
	}
	return err
}

// request asks once for the rest of a piece.
func (t *transfer) request(a *attempt, piece int) error {
	from, to := t.file.missing(piece)
	if from == to {
		return nil
	}
	var span string
	if to < t.blob.Size {
		span = fmt.Sprintf("bytes=%d-%d", from, to-1)
	} else if from > 0 {
		span = fmt.Sprintf("bytes=%d-", from)
	}
	response, err := t.get(a.ctx, span)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	a.heard()

	at, last := from, piece
	switch sent := response.Header.Get("Content-Range"); {
	case response.StatusCode != http.StatusPartialContent: // The server ignores ranges, and sends it all.
		if at = 0; !t.spread.Load() {
			last = len(t.file.arrived) - 1
		}
	case sent != "" && !strings.HasPrefix(sent, fmt.Sprintf("bytes %d-", from)):
		return fmt.Errorf("%s was asked for %s of %s, and sent %.60q: check any proxy or mirror", response.Request.URL.Host, span, t.name, sent)
	case !t.spread.Swap(true):
		for range min(connections, len(t.file.arrived)-piece) - 1 {
			t.startWorker()
		}
	}
	for ; piece <= last && err == nil; piece++ {
		at, err = t.receive(a, response.Body, at, piece)
	}
	return err
}

// get asks the blob's storage if that is known. Its address is signed and expires, so on a refusal the Hub is asked again.
func (t *transfer) get(ctx context.Context, span string) (*http.Response, error) {
	s := t.snapshot
	if storage := t.storage.Load(); storage != nil {
		response, err := s.get(ctx, *storage, span)
		if err == nil {
			return response, nil
		}
		if t.storage.CompareAndSwap(storage, nil); isTransient(err) {
			return nil, err
		}
	}
	response, err := s.get(ctx, s.client.url(s.id+"/resolve/"+s.Commit, strings.Split(t.name, "/")...), span)
	if err == nil && response.Request.Response != nil {
		t.storage.Store(new(response.Request.URL.String()))
	}
	return response, err
}

// receive completes a piece from a body whose next byte is the blob's byte at, and gives where the body is then.
// It passes over bytes that the file has: they may have been hashed, so they must not be written again.
func (t *transfer) receive(a *attempt, body io.Reader, at int64, piece int) (int64, error) {
	from, to := t.file.missing(piece)
	buffer := make([]byte, min(to-at, bufferSize))
	for at < to {
		n, readErr := body.Read(buffer[:min(to-at, bufferSize)])
		if n > 0 {
			a.heard()
		}
		if at += int64(n); at > from {
			total, err := t.file.extend(piece, buffer[int64(n)-(at-from):n])
			if err != nil {
				return at, err
			}
			from = at
			a.advanced()
			t.meter.raise(t.name, total)
			select {
			case t.grown <- struct{}{}:
			default:
			}
		}
		if readErr != nil && at < to {
			return at, dropped(fmt.Errorf("%w after %d of %d bytes", readErr, at, t.blob.Size))
		}
	}
	return at, nil
}
