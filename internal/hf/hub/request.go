package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
)

// maxTries is how many tries in a row may fail without progress.
const maxTries = 5

// transient is a failure that another try may not meet.
type transient struct {
	error
	after time.Duration // How long the server asked us to wait.
}

func (t transient) Unwrap() error { return t.error }

// missing is the Hub's word that there is no such model or revision.
type missing struct{ error }

func (e missing) Unwrap() error { return e.error }

// FetchError is any other failure to get something from the Hub. It says nothing against the model.
type FetchError struct{ error }

func (e FetchError) Unwrap() error { return e.error }

// retry calls try until it succeeds, fails for good, or has made no progress
// for maxTries calls or for the stall timeout. Try calls reached as bytes arrive.
func (c *Client) retry(ctx context.Context, what string, try func(ctx context.Context, reached func(int64)) error) (err error) {
	defer func() {
		if _, final := errors.AsType[missing](err); err != nil && !final {
			err = FetchError{err}
		}
	}()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(c.stall, func() {
		cancel(fault.Errorf("%s made no progress for %s: try again, which resumes, or raise %s", what, c.stall, fault.Option("load_stall_timeout")))
	})
	defer stall.Stop()
	var failures int
	var furthest int64
	reached := func(position int64) {
		stall.Reset(c.stall)
		if position > furthest { // A server that ignores ranges may send the same bytes for ever.
			furthest, failures = position, 0
		}
	}
	for {
		err := try(ctx, reached)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		failure, again := errors.AsType[transient](err)
		if !again {
			return err
		}
		if failures++; failures == maxTries || failure.after >= c.stall {
			return fmt.Errorf("%s: %w; try again, which resumes", what, err)
		}
		if err := pause(ctx, max(c.backoff<<(failures-1), failure.after)); err != nil {
			return err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// authorizer adds the token to each request for the Hub itself. The http
// package's own rule for redirects would also pass it to subdomains and other ports.
type authorizer struct{ *Client }

func (a authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	if a.token != "" && request.URL.Scheme == a.endpoint.Scheme && request.URL.Host == a.endpoint.Host {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	return a.transport.RoundTrip(request)
}

// url gives the address of a path on the Hub. A slash inside one of the parts is escaped.
func (c *Client) url(prefix string, parts ...string) string {
	address := strings.TrimSuffix(c.endpoint.String(), "/") + "/" + prefix
	for _, part := range parts {
		address += "/" + url.PathEscape(part)
	}
	return address
}

// get requests an address from a byte onwards. It turns every status but success into an error.
func (s *Snapshot) get(ctx context.Context, address string, from int64) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "hotseat")
	if from > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-", from))
	}
	response, err := (&http.Client{Transport: authorizer{s.client}}).Do(request)
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = fmt.Errorf("can't reach %s: %w", s.client.endpoint.Host, e.Err) // Without e.URL, which may be signed.
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		if dns, ok := errors.AsType[*net.DNSError](err); !untrusted && (!ok || !dns.IsNotFound) {
			err = transient{error: err}
		}
	}
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusPartialContent {
		response.Body.Close()
		return nil, s.refusal(response)
	}
	return response, nil
}

func (s *Snapshot) refusal(response *http.Response) error {
	c, status := s.client, response.StatusCode
	answer := fmt.Errorf("%s answered %s", response.Request.URL.Host, response.Status)
	if message := response.Header.Get("X-Error-Message"); message != "" {
		answer = fmt.Errorf("%w: %.300q", answer, message)
	}
	switch code := response.Header.Get("X-Error-Code"); {
	case code == "GatedRepo":
		return s.gated()
	case code == "RevisionNotFound":
		return missing{fault.Errorf("%s has no branch, tag or commit %q: check %s", s.id, s.revision, fault.Option("revision"))}
	case status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
		return transient{error: answer, after: time.Duration(seconds) * time.Second}
	case code == "RepoNotFound" || s.tree == nil && (status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound):
		// The Hub doesn't tell a missing repository from a private one.
		advice := "if it is private, set HF_TOKEN"
		if c.token != "" {
			advice = "that the token is valid and may read it"
		}
		return missing{fmt.Errorf("%s is neither a folder nor a model on the Hub: check its spelling, and %s (%w)", s.id, advice, answer)}
	}
	return fmt.Errorf("fetching %s: %w", s.id, answer)
}

func (s *Snapshot) gated() error {
	page := s.client.endpoint.JoinPath(s.id).Redacted()
	if s.client.token == "" {
		return fmt.Errorf("%s is gated: accept its terms at %s, then set HF_TOKEN to a token of that account", s.id, page)
	}
	return fmt.Errorf("%s is gated, and this token has no access: accept its terms at %s, and check that the token may read gated repositories", s.id, page)
}
