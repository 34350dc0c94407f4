package hub

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/hf/folder"
)

const savedLogin = "the saved login"

// A login is the token to send, and where it is from.
type login struct {
	token   string
	origin  string
	expired bool // The saved token is known to have expired. It isn't sent, so that public models still load.
}

// renewal says how to replace a token that no longer works.
func (l login) renewal() string {
	if l.origin == savedLogin {
		return "log in again with `hf auth login`"
	}
	return "give a new one"
}

// Token gives the token to use: the one stated, or else the environment's, or else the saved one.
func Token(stated string, env environ.Env) (string, error) {
	l, err := findLogin(stated, env)
	return l.token, err
}

func findLogin(stated string, env environ.Env) (login, error) {
	if token := cleanToken(stated); token != "" || isOn(env.Get("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		return login{token: token, origin: "the given token"}, nil
	}
	for _, name := range []string{"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"} {
		if token := cleanToken(env.Get(name)); token != "" {
			return login{token: token, origin: "the token in " + name}, nil
		}
	}
	path := cmp.Or(pathIn(env, "HF_TOKEN_PATH"), under(home(env), "token"))
	if path == "" {
		return login{}, nil
	}
	// Where HF_HOME is shared, the token may be another user's and unreadable.
	saved, err := folder.Read(env.Abs(path))
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return login{}, fmt.Errorf("reading the Hub token: %w", err)
	}
	l := login{token: cleanToken(string(saved)), origin: savedLogin}
	if l.token != "" && hasExpired(l.token, filepath.Join(filepath.Dir(env.Abs(path)), "stored_tokens")) {
		l.token, l.expired = "", true
	}
	return l, nil
}

func cleanToken(token string) string {
	return strings.TrimSpace(strings.NewReplacer("\r", "", "\n", "").Replace(token))
}

// hasExpired looks a token up in huggingface_hub's INI file of logins. Only one made in a browser has an end.
func hasExpired(token, path string) bool {
	stored, _ := folder.Read(path) // Without the file, the Hub will tell.
	for section := range strings.SplitSeq(string(stored), "\n[") {
		fields := map[string]string{}
		for line := range strings.Lines(section) {
			key, value, _ := strings.Cut(line, "=")
			fields[strings.TrimSpace(key)] = strings.TrimSpace(value)
		}
		if end, err := strconv.ParseInt(fields["expires_at"], 10, 64); err == nil && fields["hf_token"] == token {
			return time.Now().Unix() >= end
		}
	}
	return false
}
