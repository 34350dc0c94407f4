package engine

import (
	"errors"
	"io"
	"slices"
	"testing"

	"github.com/hotseat/hotseat/internal/hf"
	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
)

var errGone = errors.New("a machine is gone")

// A peer is one process's end of a full mesh of channels.
type peer struct {
	index int
	links [][]chan []byte // By sender, then by receiver.
	gone  chan struct{}
}

func (p peer) Exchange(mine []byte) ([][]byte, error) {
	mine = slices.Clone(mine)
	parts := make([][]byte, len(p.links))
	for _, link := range p.links[p.index] {
		select {
		case link <- mine:
		case <-p.gone:
			return nil, errGone
		}
	}
	for from := range parts {
		select {
		case parts[from] = <-p.links[from][p.index]:
		case <-p.gone:
			return nil, errGone
		}
	}
	return parts, nil
}

// A cluster is a replica of four ranks over three processes, all in this one.
type cluster struct {
	engine    *Engine
	followers []*task
	orders    []io.Closer
	gone      chan struct{}
}

func startCluster(t *testing.T, config Config) *cluster {
	spans := []plan.Span{{Len: 1}, {Start: 1, Len: 2}, {Start: 3, Len: 1}}
	c := &cluster{gone: make(chan struct{})}
	links := make([][]chan []byte, len(spans))
	for from := range links {
		for range spans {
			links[from] = append(links[from], make(chan []byte, 1))
		}
	}
	var writers []io.Writer
	for i, span := range slices.Backward(spans) {
		config := config
		config.Local, config.Peers = span, peer{i, links, c.gone}
		if i == 0 {
			config.Followers = io.MultiWriter(writers...)
			c.engine = startEngine(t, config)
			break
		}
		reader, writer := io.Pipe()
		writers, c.orders = append(writers, writer), append(c.orders, writer)
		c.followers = append(c.followers, spawn(func() error {
			defer reader.CloseWithError(errGone)
			return Follow(t.Context(), config, reader)
		}))
	}
	return c
}

func TestFollowersGiveTheSameBitsAsOneProcess(t *testing.T) {
	t.Run("llama", func(t *testing.T) { checkFollowers(t, tiny(t)) })
	t.Run("recurrent mixture", func(t *testing.T) {
		checkFollowers(t, open(t, hf.Source{Model: hftest.Write(t, hftest.RecurrentMixture())}))
	})
}

func checkFollowers(t *testing.T, manifest *hf.Manifest) {
	config := configure(t, manifest, host, options.Options{TensorParallelSize: 4, MaxNumBatchedTokens: 50})
	want := generate(t, startEngine(t, config), workload()...)

	c := startCluster(t, config)
	sameReplies(t, generate(t, c.engine, workload()...), want, true)
	generate(t, c.engine, Request{Prompt: prompt(1), MaxTokens: 1}) // No step is in flight after this one.
	must(t, c.engine.Close())
	for i, follower := range c.followers {
		must(t, c.orders[i].Close())
		must(t, follower.wait(t.Context()))
	}
}

func TestLosingAMachineEndsEveryProcess(t *testing.T) {
	c := startCluster(t, configure(t, tiny(t), host, options.Options{TensorParallelSize: 4}))
	generate(t, c.engine, Request{Prompt: prompt(5), MaxTokens: 3})
	close(c.gone)
	if _, err := readAll(t, submit(t, c.engine, 100)); !errors.Is(err, errGone) {
		t.Errorf("the request ended with %v", err)
	}
	for i, follower := range c.followers {
		must(t, c.orders[i].Close())
		if err := follower.wait(t.Context()); err != nil && !errors.Is(err, errGone) {
			t.Errorf("follower %d ended with %v", i, err)
		}
	}
}
