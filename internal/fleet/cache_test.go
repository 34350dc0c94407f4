package fleet

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/options"
)

func TestModelsThatStateNoSharePark(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{MinStay: DefaultMinStay, MaxWait: DefaultMaxWait}, 1)
		names := []string{"a", "b", "c"}
		must(t, f.Apply(t.Context(), []App{{Name: "a", Model: model}, {Name: "b", Model: model}, {Name: "c", Model: model}}))
		for turn := range 9 {
			name, began := names[turn%3], time.Now()
			answers(t, f, name, name+"/1")
			if took, want := time.Since(began), 2*resizeTime+tokenTime; turn >= 3 && took != want {
				t.Errorf("%s took %v to wake and answer; want %v", name, took, want)
			}
			time.Sleep(4 * resizeTime)
			for _, app := range f.Status().Apps[:min(turn+1, 3)] {
				if cache := app.Replicas[0].KVCacheBytes; app.Name == name && (app.State != Ready || cache < 40<<20) || app.Name != name && (app.State != Parked || cache > 0) {
					t.Errorf("after the turn of %s, an app is %+v", name, app)
				}
			}
		}

		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://app/tokenize", strings.NewReader("."))
		response, err := f.Transport("a").RoundTrip(request)
		must(t, err)
		response.Body.Close()
		time.Sleep(time.Minute)
		if a := f.Status().Apps[0]; a.State != Parked || a.Parkings != 3 || len(p.launched) != 3 {
			t.Errorf("after %d starts and a request to tokenize, a is %+v", len(p.launched), a)
		}
	})
}

// The two models' full contexts don't fit together, and the caller of one reads nothing until the other has answered.
func TestAnUnreadStreamDoesNotHoldUpParking(t *testing.T) {
	model := hftest.Write(t, hftest.Model{Layers: 1, MaxPositions: 1 << 20})
	bubble(t, func(t *testing.T, _ string) {
		f, p := newFleet(t, Config{}, 1)
		for _, name := range []string{"a", "b"} {
			must(t, f.Put(t.Context(), App{Name: name, Model: model}))
			must(t, f.Load(t.Context(), name))
		}
		stream, err := open(t.Context(), f, "a", 100)
		must(t, err)
		defer stream.Close()
		answers(t, f, "b", "b/1")
		if a := f.Status().Apps[0]; a.State != Parked || len(p.launched) != 2 {
			t.Errorf("after %d starts, a is %+v", len(p.launched), a)
		}
		if reply, err := io.ReadAll(stream); err != nil || string(reply) != strings.Repeat("a/1\n", 100) {
			t.Errorf("the stream gave %q, %v", reply, err)
		}
	})
}

// parkOne gives a fleet in which a is parked, and b has all of the cache.
func parkOne(t *testing.T, model string) (*Fleet, *fakePool) {
	f, p := newFleet(t, Config{}, 1)
	must(t, f.Apply(t.Context(), []App{{Name: "a", Model: model}, {Name: "b", Model: model}}))
	answers(t, f, "a", "a/1")
	answers(t, f, "b", "b/1")
	time.Sleep(time.Minute)
	return f, p
}

func TestAReplicaThatCannotWakeIsReplaced(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := parkOne(t, model)
		p.noRoom.Store(true)
		answers(t, f, "a", "a/1")
		if a := f.Status().Apps[0]; a.Loads != 2 || a.Failures > 0 {
			t.Errorf("the app is %+v, want a second load and no failure", a)
		}
	})
}

func TestCloseDuringAWake(t *testing.T) {
	for _, after := range []time.Duration{resizeTime / 2, resizeTime, resizeTime * 3 / 2} { // As b shrinks, between the two, and as a grows.
		bubble(t, func(t *testing.T, model string) {
			f, _ := parkOne(t, model)
			time.AfterFunc(after, f.Close)
			if _, err := ask(t.Context(), f, "a", 1); !errors.Is(err, ErrClosed) {
				t.Errorf("a Close after %v gives the request %v", after, err)
			}
		})
	}
}

func TestAStatedShareIsNeverResized(t *testing.T) {
	bubble(t, func(t *testing.T, model string) {
		f, p := newFleet(t, Config{}, 1)
		must(t, f.Put(t.Context(), App{Name: "a", Model: model, Options: options.Options{GPUMemoryUtilization: 0.5}}))
		must(t, f.Load(t.Context(), "a"))
		must(t, f.Put(t.Context(), App{Name: "b", Model: model}))
		answers(t, f, "b", "b/1")
		time.Sleep(time.Minute)
		if held := f.Status().Devices[0].Holders; len(held) != 2 || held[0].Bytes != 32<<20 || len(p.launched[0].Plan.Sizes) > 0 {
			t.Errorf("the holders are %+v; want a with half of 64 MiB, and b beside it", held)
		}
	})
}
