package fleet

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hotseat/hotseat/internal/hf/hftest"
)

var errKilled = errors.New("rank 1 was killed")

func TestAPausedReaderHoldsUpNoSwap(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a", "b")))
		stream, err := open(t.Context(), f, "a", 100)
		must(t, err)
		defer stream.Close()
		answers(t, f, "b", "b/1")
		if rest, err := io.ReadAll(stream); err != nil || string(rest) != strings.Repeat("a/1\n", 100) {
			t.Errorf("a's stream has %d bytes, and ends with %v", len(rest), err)
		}
	})
}

func TestClosingABodyFreesItsReplica(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a", "b")))
		stream, err := open(t.Context(), f, "a", 1e6)
		must(t, err)
		began := time.Now()
		time.AfterFunc(time.Second, func() { stream.Close() })
		answers(t, f, "b", "b/1")
		if took := time.Since(began); took > 3*time.Second {
			t.Errorf("b took %v", took)
		}
	})
}

func TestARequestWithNoReplyYetIsRetriedOnce(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		for kills, want := range []error{nil, nil, errKilled} {
			f, p := newFleet(t, Config{}, 1)
			must(t, f.Put(t.Context(), App{Name: "a", Model: model}))
			must(t, f.Load(t.Context(), "a"))
			for i := range kills {
				time.AfterFunc(time.Duration(i)*(surveyTime+startTime+tokenTime/4)+tokenTime/4, func() { p.replicas()[0].end(errKilled) })
			}
			if reply, err := ask(t.Context(), f, "a", 3); !errors.Is(err, want) || err == nil && reply != "a/1\na/1\na/1\n" {
				t.Errorf("after %d kills, the reply is %q, %v", kills, reply, err)
			}
			answers(t, f, "a", "a/1")
		}
	})
}

func TestAStreamFailsWithItsReplicasCause(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		must(t, f.Put(t.Context(), App{Name: "a", Model: model}))
		stream, err := open(t.Context(), f, "a", 100)
		must(t, err)
		defer stream.Close()
		p.replicas()[0].end(errKilled)
		if _, err := io.ReadAll(stream); !errors.Is(err, errKilled) {
			t.Errorf("the stream ends with %v", err)
		}
	})
}

func TestRetriesJoinALoad(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		must(t, f.Put(t.Context(), App{Name: "a", Model: model}))
		tries := 0
		for err := context.DeadlineExceeded; errors.Is(err, context.DeadlineExceeded) && tries < 10; tries++ {
			ctx, cancel := context.WithTimeout(t.Context(), 250*time.Millisecond)
			_, err = ask(ctx, f, "a", 1)
			cancel()
		}
		if tries != 4 || len(p.launched) != 1 {
			t.Errorf("%d tries and %d loads; want 4 and 1", tries, len(p.launched))
		}
	})
}

func TestDrainFinishesAcceptedWork(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a", "b")))
		go answers(t, f, "a", "a/1")
		go answers(t, f, "b", "b/1")
		synctest.Wait()

		brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if err := f.Drain(brief); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a Drain that runs out of time gives %v", err)
		}
		if _, err := ask(t.Context(), f, "a", 1); !errors.Is(err, ErrClosed) {
			t.Errorf("a new request gets %v", err)
		}
		must(t, f.Drain(t.Context()))
		synctest.Wait()
		f.Close()
	})
}

func TestRemoveAndCloseEndEverything(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 2)
		apps := whole(model, "a", "b")
		var clients sync.WaitGroup
		for i, queuedError := range []error{ErrNoApp, ErrClosed} {
			apps[i].MaxOngoing = 1
			must(t, f.Put(t.Context(), apps[i]))
			for _, want := range []error{errStopped, queuedError} {
				clients.Go(func() {
					if _, err := ask(t.Context(), f, apps[i].Name, 1e6); !errors.Is(err, want) {
						t.Errorf("a request to %s ends with %v; want %v", apps[i].Name, err, want)
					}
				})
				synctest.Wait()
			}
		}
		time.Sleep(5 * time.Second)

		grace, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		must(t, f.Remove(grace, "a"))
		if took := time.Since(began); len(p.replicas()) != 1 || took != time.Second+stopTime {
			t.Errorf("Remove took %v, and left %d replicas", took, len(p.replicas()))
		}
		if err := f.Remove(t.Context(), "a"); !errors.Is(err, ErrNoApp) {
			t.Errorf("a second Remove gives %v", err)
		}
		f.Close()
		clients.Wait()
	})
}

// The whole shell under contention, with the real planner and clients that hang up.
func TestSixModelsWithRoomForTwo(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{MinStay: DefaultMinStay, MaxWait: DefaultMaxWait}, 2)
		apps := whole(model, "a", "b", "c", "d", "e", "f")
		must(t, f.Apply(t.Context(), apps))
		var clients sync.WaitGroup
		var left atomic.Int64
		left.Store(1000)
		for seed := range 32 {
			clients.Go(func() {
				for random := rand.New(rand.NewPCG(uint64(seed), 0)); left.Add(-1) >= 0; {
					name, tokens, patience := apps[random.IntN(len(apps))].Name, 1+random.IntN(5), DefaultMaxWait
					if random.IntN(10) == 0 {
						patience = time.Duration(random.IntN(300)) * tokenTime
					}
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					reply, err := ask(ctx, f, name, tokens)
					cancel()
					if (err == nil || patience == DefaultMaxWait) && reply != strings.Repeat(name+"/1\n", tokens) {
						t.Errorf("%s answers %q, %v", name, reply, err)
					}
				}
			})
		}
		clients.Wait()
		must(t, f.Drain(t.Context()))
	})
}

// BenchmarkTransport measures what the fleet adds to a request, with a replica that takes no time.
func BenchmarkTransport(b *testing.B) {
	model := hftest.Write(b, hftest.Model{})
	for name, waiting := range map[string][]string{"calm": nil, "five apps pending": {"b", "c", "d", "e", "f"}} {
		b.Run(name, func(b *testing.B) {
			f, _ := newFleet(b, Config{MinStay: time.Hour}, 1)
			must(b, f.Apply(b.Context(), whole(model, append(waiting, "a")...)))
			stream, err := open(b.Context(), f, "a", 2) // It keeps a in use.
			must(b, err)
			defer stream.Close()
			for _, app := range waiting {
				go f.Load(b.Context(), app) //nolint:errcheck // Its turn never comes.
			}
			request, _ := http.NewRequestWithContext(b.Context(), http.MethodGet, "http://app/", nil)
			for transport := f.Transport("a"); b.Loop(); {
				response, err := transport.RoundTrip(request)
				must(b, err)
				response.Body.Close()
			}
		})
	}
}

func TestStatusWhileARemovedAppDrains(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, _ := newFleet(t, Config{}, 1)
		must(t, f.Apply(t.Context(), whole(model, "a")))
		body, err := open(t.Context(), f, "a", 10_000)
		must(t, err)
		defer body.Close()
		must(t, f.Apply(t.Context(), nil))
		time.Sleep(time.Minute) // The last survey ages.
		if status := f.Status(); len(status.Apps) > 0 {
			t.Errorf("the status still lists %+v", status.Apps)
		}
	})
}
