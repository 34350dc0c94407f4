// Package hub downloads from the Hugging Face Hub into the cache that
// huggingface_hub keeps. It shares that cache's layout and locks, so each can
// use what the other fetched, and both can run at once.
package hub

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/sync/semaphore"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/progress"
)

// Config says which Hub and which cache to use.
type Config struct {
	Env          environ.Env // HF_ENDPOINT, HF_HOME, HF_TOKEN and the rest.
	CacheDir     string      // In place of the environment's.
	Token        string      // In place of the environment's.
	StallTimeout time.Duration
	Report       progress.Func
}

const (
	// connections is how many a client downloads over at once. Each is far slower than a server's network card.
	connections = 32
	bufferSize  = 256 << 10
)

// Client is a connection to one Hub and its cache. It is safe for concurrent use.
type Client struct {
	endpoint *url.URL
	cache    string
	login    login
	offline  bool
	noLinks  bool // Files go straight into snapshots, as on a filesystem without links.
	report   progress.Func

	stall                      time.Duration
	lookupTimeout, fileTimeout time.Duration // How long one request may hear nothing before it is made anew.
	backoff                    time.Duration // The first pause before a retry.
	patience                   time.Duration // How long a model that is cached waits to hear of a newer one.

	transport   *http.Transport
	connections *semaphore.Weighted
	answered    atomic.Bool  // Some server has answered some request.
	advances    atomic.Int64 // It grows whenever any download gains bytes.
	warned      sync.Map     // The topics of the Hub's warnings so far.

	mu          sync.Mutex // Guards the one below.
	spokeOfHold time.Time
}

// New reads the environment as huggingface_hub does. It makes no request.
func New(config Config) (*Client, error) {
	env := config.Env
	timeout := func(variable string) time.Duration { // It leaves room for another try before the load is ended.
		return min(cmp.Or(secondsIn(env, variable), 10*time.Second), config.StallTimeout/2)
	}
	c := &Client{
		noLinks:       isOn(env.Get("HF_HUB_DISABLE_SYMLINKS")),
		report:        config.Report,
		stall:         config.StallTimeout,
		lookupTimeout: timeout("HF_HUB_ETAG_TIMEOUT"),
		fileTimeout:   timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
		backoff:       250 * time.Millisecond,
		patience:      2 * time.Second,
		transport:     newTransport(env),
		connections:   semaphore.NewWeighted(connections),
	}

	endpoint := cmp.Or(env.Get("HF_ENDPOINT"), "https://huggingface.co")
	var err error
	if c.endpoint, err = url.Parse(endpoint); err != nil || c.endpoint.Host == "" || c.endpoint.Scheme != "http" && c.endpoint.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT is not a URL such as https://huggingface.co")
	}
	c.offline = isOn(cmp.Or(env.Get("HF_HUB_OFFLINE"), env.Get("TRANSFORMERS_OFFLINE")))

	cache := cmp.Or(config.CacheDir, pathIn(env, "HF_HUB_CACHE"), pathIn(env, "HUGGINGFACE_HUB_CACHE"), under(home(env), "hub"))
	if cache == "" {
		return nil, fault.Errorf("there is no place for Hub downloads: set HOME or HF_HOME, or pass %s", fault.Option("download_dir"))
	}
	c.cache = env.Abs(cache)

	if c.login, err = findLogin(config.Token, env); err != nil {
		return nil, err
	}
	return c, nil
}

func newTransport(env environ.Env) *http.Transport {
	variable := func(name string) string { return cmp.Or(env.Get(strings.ToUpper(name)), env.Get(name)) }
	proxy := (&httpproxy.Config{
		HTTPProxy:  cmp.Or(variable("http_proxy"), variable("all_proxy")),
		HTTPSProxy: cmp.Or(variable("https_proxy"), variable("all_proxy")),
		NoProxy:    variable("no_proxy"),
	}).ProxyFunc()
	t := &http.Transport{
		Proxy:               func(r *http.Request) (*url.URL, error) { return proxy(r.URL) },
		MaxIdleConnsPerHost: connections,
		Protocols:           new(http.Protocols),
	}
	t.Protocols.SetHTTP1(true) // HTTP/2 would put every request on one connection.
	return t
}

// secondsIn reads a variable that is a number of seconds. Anything else counts as unset, which is 0.
func secondsIn(env environ.Env, name string) time.Duration {
	seconds, err := strconv.ParseUint(strings.TrimSpace(env.Get(name)), 10, 24)
	if err != nil {
		return 0
	}
	return time.Duration(seconds) * time.Second
}

// pathIn reads a variable that is a path. It expands those of $NAME and ${NAME} that are set, as huggingface_hub does.
func pathIn(env environ.Env, name string) string {
	path := env.Get(name)
	if !strings.Contains(path, "$") {
		return path
	}
	return regexp.MustCompile(`\$(\w+|\{[^}]*\})`).ReplaceAllStringFunc(path, func(reference string) string {
		if value, ok := env.Lookup(strings.Trim(reference, "${}")); ok {
			return value
		}
		return reference
	})
}

func isOn(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func home(env environ.Env) string {
	return cmp.Or(pathIn(env, "HF_HOME"), under(cmp.Or(pathIn(env, "XDG_CACHE_HOME"), under(env.Get("HOME"), ".cache")), "huggingface"))
}

// Close drops the client's connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

func under(dir, name string) string {
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, name)
}

var idPattern = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`) })

// IsID reports whether a name has the form of a Hub id.
func IsID(name string) bool {
	return idPattern().MatchString(name) && !strings.Contains(name, "--") && !strings.Contains(name, "..")
}

func isHex(s string, length int) bool {
	return len(s) == length && strings.Trim(s, "0123456789abcdef") == ""
}

// isObjectID reports whether s is the whole id of a commit or a blob. Git hashes with SHA-1 or SHA-256.
func isObjectID(s string) bool { return isHex(s, 40) || isHex(s, 64) }
