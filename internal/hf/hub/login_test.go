package hub_test

import (
	"errors"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/hotseat/hotseat/internal/hf/hftest"
	"github.com/hotseat/hotseat/internal/hf/hub"
)

// logIn saves a token as `hf auth login` does after a login in the browser.
func (w *world) logIn(expiresAt string) {
	home := w.config.Env.Get("HF_HOME")
	write(w.t, filepath.Join(home, "token"), []byte("hf_oauth_b"))
	write(w.t, filepath.Join(home, "stored_tokens"), []byte("[other]\nhf_token = hf_a\nexpires_at = 1\n\n"+
		"[browser]\nhf_token = hf_oauth_b\nrefresh_token = r\nexpires_at = "+expiresAt+"\n"))
}

func TestADeadLoginSaysToLogInAgain(t *testing.T) {
	const past, future = "1700000000", "99999999999"
	for name, c := range map[string]struct{ expiresAt, header, value, env, want string }{
		"gated":    {past, "X-Error-Code", "GatedRepo", "", "the saved login has expired: log in again with `hf auth login`"},
		"private":  {past, "X-Error-Code", "RepoNotFound", "", "the saved login has expired: log in again"},
		"revoked":  {future, "X-Error-Code", "GatedRepo", "", "doesn't accept the saved login, which may have expired: log in again"},
		"unknown":  {"", "X-Error-Message", "Invalid credentials in Authorization header", "", "log in again"},
		"variable": {past, "X-Error-Message", "User Access Token is expired", "HF_TOKEN=x", "the token in HF_TOKEN, which may have expired: give a new one"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.logIn(c.expiresAt)
			w.set(c.env)
			w.Intercept(answer(http.StatusUnauthorized, c.header, c.value))
			_, err := w.fetch(t.Context())
			if hftest.Refused(t, err, c.want); !errors.As(err, new(hub.FetchError)) {
				t.Errorf("%v blames the model", err)
			}
		})
	}
}

func TestAnExpiredLoginStillGetsPublicModels(t *testing.T) {
	w := newWorld(t)
	w.logIn("1700000000")
	w.Intercept(func(rw http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != "" {
			rw.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(rw, r)
	})
	w.succeeds()
}
