// Package hub downloads from the Hugging Face Hub into the cache that
// huggingface_hub keeps. It shares that cache's layout and locks, so each can
// use what the other fetched, and both can run at once.
package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/folder"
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

// Client is a connection to one Hub and its cache.
type Client struct {
	endpoint *url.URL
	cache    string
	token    string
	offline  bool
	stall    time.Duration
	backoff  time.Duration // The first pause before a retry.
	patience time.Duration // How long a model that is cached waits to hear of a newer one.
	report   progress.Func

	transport *http.Transport
}

// New reads the environment as huggingface_hub does. It makes no request.
func New(config Config) (*Client, error) {
	env := config.Env
	c := &Client{stall: config.StallTimeout, backoff: 250 * time.Millisecond, patience: 2 * time.Second, report: config.Report}

	endpoint := cmp.Or(env.Get("HF_ENDPOINT"), "https://huggingface.co")
	var err error
	if c.endpoint, err = url.Parse(endpoint); err != nil || c.endpoint.Host == "" || c.endpoint.Scheme != "http" && c.endpoint.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT is not a URL such as https://huggingface.co")
	}
	c.offline = isOn(cmp.Or(env.Get("HF_HUB_OFFLINE"), env.Get("TRANSFORMERS_OFFLINE")))

	cache := cmp.Or(config.CacheDir, env.Get("HF_HUB_CACHE"), env.Get("HUGGINGFACE_HUB_CACHE"), under(home(env), "hub"))
	if cache == "" {
		return nil, fault.Errorf("there is no place for Hub downloads: set HOME or HF_HOME, or pass %s", fault.Option("download_dir"))
	}
	c.cache = env.Abs(cache)

	if c.token, err = Token(config.Token, env); err != nil {
		return nil, err
	}

	// One TCP connection for each file is faster than HTTP/2's one for all.
	c.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: filesAtOnce, ReadBufferSize: 256 << 10}
	return c, nil
}

// Token gives the token to use: the one stated, or else the environment's, or else the saved one.
func Token(stated string, env environ.Env) (string, error) {
	if isOn(env.Get("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return strings.TrimSpace(stated), nil
	}
	token := cmp.Or(stated, env.Get("HF_TOKEN"), env.Get("HUGGING_FACE_HUB_TOKEN"))
	if path := cmp.Or(env.Get("HF_TOKEN_PATH"), under(home(env), "token")); token == "" && path != "" {
		// Where HF_HOME is shared, the token may be another user's and unreadable.
		saved, err := folder.Read(env.Abs(path))
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return "", fmt.Errorf("reading the Hub token: %w", err)
		}
		token = string(saved)
	}
	return strings.TrimSpace(token), nil
}

func isOn(value string) bool {
	return slices.Contains([]string{"1", "ON", "YES", "TRUE"}, strings.ToUpper(value))
}

func home(env environ.Env) string {
	return cmp.Or(env.Get("HF_HOME"), under(cmp.Or(env.Get("XDG_CACHE_HOME"), under(env.Get("HOME"), ".cache")), "huggingface"))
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

func isCommit(revision string) bool { return isHex(revision, 40) }
