package ray

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/stall"
)

const (
	dashboardPort = "8265"
	gcsPort       = "6379"

	// callTimeout bounds a call, apart from the time that its body takes at slowestUpload bytes a second.
	callTimeout   = 30 * time.Second
	slowestUpload = 100 << 10
)

// dashboard is a client of a cluster's REST API. It keeps no connection open.
type dashboard struct {
	url    *url.URL
	header http.Header

	// A cluster that needs a token refuses a request without one, and one that doesn't refuses a request
	// with one. Which kind is the default depends on Ray's version, so a 401 is tried again the other way.
	token      string
	sendsToken atomic.Bool
}

// locate reads the address and the credentials as Ray's own job client does.
func locate(address string, env environ.Env) (*dashboard, error) {
	where, err := dashboardURL(cmp.Or(address, env.Get("RAY_API_SERVER_ADDRESS")), env.Get("RAY_ADDRESS"))
	if err != nil {
		return nil, err
	}
	d := &dashboard{url: where, header: http.Header{}}
	token, path, mode := env.Get("RAY_AUTH_TOKEN"), env.Get("RAY_AUTH_TOKEN_PATH"), strings.ToLower(env.Get("RAY_AUTH_MODE"))
	// A token that is merely saved goes only to a cluster that asks for one.
	d.sendsToken.Store(mode == "token" || mode != "disabled" && token+path != "")
	if token == "" && (path != "" || mode != "disabled") {
		saved, err := os.ReadFile(env.Abs(cmp.Or(path, "~/.ray/auth_token")))
		if err != nil && path != "" {
			return nil, fmt.Errorf("reading RAY_AUTH_TOKEN_PATH: %w", err)
		}
		token = string(saved)
	}
	d.token = strings.TrimSpace(token)
	var extra map[string]string
	if json.Unmarshal([]byte(cmp.Or(env.Get("RAY_JOB_HEADERS"), "{}")), &extra) != nil {
		return nil, errors.New("RAY_JOB_HEADERS must be a JSON object of strings")
	}
	for name, value := range extra {
		d.header.Set(name, value)
	}
	return d, nil
}

// dashboardURL takes an address that is meant to be a dashboard's, or else one
// that is a cluster's. Only gRPC could tell where a cluster's dashboard is, so
// it is taken to be on the same host, at the usual port.
func dashboardURL(dashboard, cluster string) (*url.URL, error) {
	address := cmp.Or(dashboard, cluster, "auto")
	text, bare := address, !strings.Contains(address, "://")
	if address == "auto" || address == "local" {
		text = "127.0.0.1"
	}
	if bare {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" && u.Scheme != "ray":
		return nil, errors.New("the Ray address is not a dashboard's URL, such as http://head:8265")
	case u.Scheme == "ray" || bare && (dashboard == "" || u.Port() == "" || u.Port() == gcsPort):
		u.Scheme, u.Host = "http", net.JoinHostPort(u.Hostname(), dashboardPort)
	}
	u.Path = strings.TrimRight(u.Path, "/")
	return u, nil
}

// refusal is a reply whose status isn't 200.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refusedWith(err error, status int) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.status == status
}

// call makes one request, and decodes its reply unless reply is nil.
func (d *dashboard) call(ctx context.Context, method, path string, body []byte, reply any) error {
	withToken := d.sendsToken.Load()
	err := d.send(ctx, method, path, body, reply, withToken)
	if refusedWith(err, http.StatusUnauthorized) && d.token != "" {
		d.sendsToken.Store(!withToken)
		return d.send(ctx, method, path, body, reply, !withToken)
	}
	return err
}

func (d *dashboard) send(ctx context.Context, method, path string, body []byte, reply any, withToken bool) error {
	limited, cancel := stall.WithTimeout(ctx, callTimeout+time.Duration(len(body)/slowestUpload)*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(limited, method, d.url.String()+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = d.header.Clone()
	if withToken && d.token != "" && request.Header.Get("Authorization") == "" {
		request.Header.Set("Authorization", "Bearer "+d.token)
	}
	if method == http.MethodPost {
		request.Header.Set("Content-Type", "application/json")
	}
	client := http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	response, err := client.Do(request)
	var data []byte
	if err == nil {
		defer response.Body.Close()
		data, err = io.ReadAll(response.Body)
	}
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return fault.Errorf("no Ray dashboard answers at %s (%w): give its URL with %s or RAY_API_SERVER_ADDRESS. "+
			"A cluster has one only if it runs ray[default]", d.url.Redacted(), cmp.Or(errors.Unwrap(err), err), fault.Option("ray_address"))
	case response.StatusCode != http.StatusOK:
		return &refusal{response.StatusCode, d.explain(request, response.StatusCode, string(data))}
	case reply != nil && json.Unmarshal(data, reply) != nil:
		return fmt.Errorf("%s doesn't answer %s as a Ray dashboard would", d.url.Redacted(), request.URL.Path)
	}
	return nil
}

func (d *dashboard) explain(request *http.Request, status int, body string) string {
	cluster := "the Ray cluster at " + d.url.Redacted()
	switch status {
	case http.StatusUnauthorized:
		return cluster + " needs a token: run `ray get-auth-token` on its head node, and put that in RAY_AUTH_TOKEN " +
			"or, unless RAY_AUTH_MODE is disabled, in ~/.ray/auth_token"
	case http.StatusForbidden:
		return cluster + " refused the token: check RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH and ~/.ray/auth_token, which count in that order"
	}
	body = strings.TrimSpace(body) // It is often a traceback, whose last line is the point.
	return fmt.Sprintf("%s answered %s %s with status %d: %.300s", cluster, request.Method, request.URL.Path, status, body[strings.LastIndex(body, "\n")+1:])
}

// list gives the entries of one of Ray's state tables whose state passes a test, such as "=" and "ALIVE".
func list[T any](ctx context.Context, d *dashboard, table, test, state string) ([]T, error) {
	query := url.Values{"detail": {"1"}, "limit": {"10000"}, "filter_keys": {"state"}, "filter_predicates": {test}, "filter_values": {state}}
	var reply struct {
		Data struct{ Result struct{ Result []T } }
	}
	err := d.call(ctx, http.MethodGet, "/api/v0/"+table+"?"+query.Encode(), nil, &reply)
	return reply.Data.Result.Result, err
}
