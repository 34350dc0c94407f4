package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/progress"
)

// maxRedirects is huggingface_hub's limit.
const maxRedirects = 20

// missing is the Hub's word that there is no such model or revision.
type missing struct{ error }

func (e missing) Unwrap() error { return e.error }

// FetchError is any other failure to get something from the Hub. It says nothing against the model.
type FetchError struct{ error }

func (e FetchError) Unwrap() error { return e.error }

// fetchError marks a failure as a FetchError, unless it is the Hub's word that the model is missing.
func fetchError(err error) error {
	if _, final := errors.AsType[missing](err); err == nil || final {
		return err
	}
	return FetchError{err}
}

// authorizer adds the token to each request for the Hub itself. The http
// package's own rule for redirects would also pass it to subdomains and other ports.
type authorizer struct{ *Client }

func (a authorizer) RoundTrip(request *http.Request) (*http.Response, error) {
	if a.login.token != "" && request.URL.Scheme == a.endpoint.Scheme && request.URL.Host == a.endpoint.Host {
		request = request.Clone(request.Context())
		request.Header.Set("Authorization", "Bearer "+a.login.token)
	}
	response, err := a.transport.RoundTrip(request)
	if err == nil {
		a.answered.Store(true)
		a.passOnWarnings(response.Header)
	}
	return response, err
}

// passOnWarnings reports what the Hub has to tell the user, once for each topic.
func (c *Client) passOnWarnings(header http.Header) {
	for _, warning := range header.Values("X-Hf-Warning") {
		topic, message, found := strings.Cut(warning, ";")
		if !found {
			topic, message = "", warning
		}
		if _, told := c.warned.LoadOrStore(topic, true); !told {
			c.report.Report(progress.Event{Stage: progress.Note, Text: fmt.Sprintf("%s says %.300q", c.endpoint.Host, strings.TrimSpace(message))})
		}
	}
}

var errRedirects = fmt.Errorf("it redirects more than %d times", maxRedirects)

func limitRedirects(_ *http.Request, via []*http.Request) error {
	if len(via) > maxRedirects {
		return errRedirects
	}
	return nil
}

// url gives the address of a path on the Hub. A slash inside one of the parts is escaped.
func (c *Client) url(prefix string, parts ...string) string {
	address := strings.TrimSuffix(c.endpoint.String(), "/") + "/" + prefix
	for _, part := range parts {
		address += "/" + url.PathEscape(part)
	}
	return address
}

// get requests an address, or the span of its bytes that a Range header names. It turns every status but success into an error.
func (s *Snapshot) get(ctx context.Context, address, span string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("User-Agent", "hotseat")
	if span != "" {
		request.Header.Set("Range", span)
	}
	c := s.client
	response, err := (&http.Client{Transport: authorizer{c}, CheckRedirect: limitRedirects}).Do(request)
	if e, ok := errors.AsType[*url.Error](err); ok {
		err = fmt.Errorf("can't reach %s: %w", c.endpoint.Host, e.Err) // Without e.URL, which may be signed.
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		if dns, ok := errors.AsType[*net.DNSError](err); !untrusted && !errors.Is(err, errRedirects) && (!ok || !dns.IsNotFound || c.answered.Load()) {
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
	message := response.Header.Get("X-Error-Message")
	if message != "" {
		answer = fmt.Errorf("%w: %.300q", answer, message)
	}
	code := response.Header.Get("X-Error-Code")
	// The Hub hides a private repository behind any of these.
	denied := status == http.StatusUnauthorized || status == http.StatusForbidden || status == http.StatusNotFound
	// To a valid token it would say 403 about a gated one.
	rejected := status == http.StatusUnauthorized && c.login.token != "" &&
		(code == "GatedRepo" || strings.Contains(message, "Invalid credentials") || strings.Contains(message, "expired"))
	switch {
	case rejected:
		return fmt.Errorf("the Hub doesn't accept %s, which may have expired: %s (%w)", c.login.origin, c.login.renewal(), answer)
	case code == "GatedRepo":
		return s.gated()
	case code == "RevisionNotFound":
		return missing{fault.Errorf("%s has no branch, tag or commit %q: check %s", s.id, s.revision, fault.Option("revision"))}
	case status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
		return busy(answer, response)
	case code == "RepoNotFound" || s.tree == nil && denied:
		if c.login.expired {
			return fmt.Errorf("%s is not a folder or a public model, and %s has expired: %s (%w)", s.id, c.login.origin, c.login.renewal(), answer)
		}
		advice := "if it is private, set HF_TOKEN"
		if c.login.token != "" {
			advice = fmt.Sprintf("that %s is valid and may read it, or else %s", c.login.origin, c.login.renewal())
		}
		return missing{fmt.Errorf("%s is neither a folder nor a model on the Hub: check its spelling, and %s (%w)", s.id, advice, answer)}
	}
	return fmt.Errorf("fetching %s: %w", s.id, answer)
}

// busy is the failure of a server that may answer later. It reads how much later as huggingface_hub does.
func busy(answer error, response *http.Response) transient {
	seconds := response.Header.Get("Retry-After")
	if response.StatusCode == http.StatusTooManyRequests {
		spent := regexp.MustCompile(`"(\w+)"\s*;\s*r\s*=\s*0+\s*;\s*t\s*=\s*(\d+)`)
		if match := spent.FindStringSubmatch(strings.Join(response.Header.Values("Ratelimit"), ",")); match != nil {
			answer, seconds = fmt.Errorf("the Hub's %.30q rate limit is used up until it resets (%w)", match[1], answer), match[2]
		}
	}
	n, err := strconv.ParseUint(seconds, 10, 31)
	if errors.Is(err, strconv.ErrSyntax) || n == 0 {
		return transient{error: answer}
	}
	return transient{error: answer, after: time.Duration(n+1) * time.Second} // The server has rounded down.
}

func (s *Snapshot) gated() error {
	page := s.client.endpoint.JoinPath(s.id).Redacted()
	if login := s.client.login; login.expired {
		return fmt.Errorf("%s is gated, and %s has expired: %s", s.id, login.origin, login.renewal())
	} else if login.token == "" {
		return fmt.Errorf("%s is gated: accept its terms at %s, then set HF_TOKEN to a token of that account", s.id, page)
	}
	return fmt.Errorf("%s is gated, and this token has no access: accept its terms at %s, and check that the token may read gated repositories", s.id, page)
}
