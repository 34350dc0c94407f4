package api

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestLargeBodiesAreTakenInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var begun atomic.Int32
		tokenized, answered := make(chan struct{}), make(chan struct{})
		defer close(answered)
		handler := metered(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if begun.Add(1); r.ContentLength > largeBody {
				<-tokenized
				endIntake(r.Context())
			}
			<-answered
		}))
		for _, size := range []int64{intakeBytes / 2, intakeBytes / 2, 4 * intakeBytes, largeBody + 1, largeBody} {
			r := httptest.NewRequest(http.MethodPost, "/", nil)
			r.ContentLength = size
			go handler.ServeHTTP(httptest.NewRecorder(), r)
			synctest.Wait()
		}
		// The two halves and the small one begin at once. The huge one waits for both halves, and then goes alone.
		for i, want := range []int32{3, 3, 4, 5} {
			if synctest.Wait(); begun.Load() != want {
				t.Errorf("with %d tokenized, %d have begun, want %d", i, begun.Load(), want)
			}
			tokenized <- struct{}{}
		}
	})
}

func TestSmallBodiesOfManyStringsAreParsedInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var parsed atomic.Int32
		answered := make(chan struct{})
		handler := metered(post(func(http.ResponseWriter, *http.Request, *struct{}) error {
			parsed.Add(1)
			<-answered
			return nil
		}, writeError))
		for _, count := range []int{60_000, 60_000, 60_000, 100} {
			body := strings.NewReader(`{"parts": [` + strings.Repeat(`"",`, count) + `""]}`)
			go handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", body))
			synctest.Wait()
		}
		if parsed.Load() != 3 {
			t.Errorf("%d were parsed at once, want all but the third", parsed.Load())
		}
		close(answered)
		if synctest.Wait(); parsed.Load() != 4 {
			t.Errorf("%d were parsed in the end", parsed.Load())
		}
	})
}
