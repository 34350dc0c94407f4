package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hotseat/hotseat/internal/progress"
	"github.com/hotseat/hotseat/internal/stall"
)

// Snapshot is one commit of a model's repository. Its entry in the cache holds:
//
//	refs/BRANCH           the commit last seen there
//	trees/COMMIT.json     the commit's files, with their sizes and hashes
//	blobs/HASH            a file's content, renamed to this only when whole and checked
//	snapshots/COMMIT/...  links to blobs, under the files' names
type Snapshot struct {
	Commit string
	Files  []string // All that the commit has or, without the Hub, those that the cache has.

	client       *Client
	id, revision string
	tree         map[string]blob // Nil without the Hub.
}

func (s *Snapshot) entry() string { return entryPrefix + strings.ReplaceAll(s.id, "/", "--") }

func (s *Snapshot) path(parts ...string) string {
	return filepath.Join(s.client.cache, s.entry(), filepath.Join(parts...))
}

// Dir is where Fetch puts files.
func (s *Snapshot) Dir() string { return s.path("snapshots", s.Commit) }

// Ref names a snapshot.
type Ref struct {
	ID       string
	Revision string // A branch, tag or commit; main if empty.
	Commit   string // What Revision was found to be earlier, if it was.
}

// Resolve finds the commit that a revision names. If the files cached for that
// revision are enough for the caller, it makes one short request, or none for a
// commit, and settles for the cache when the Hub is slow to answer or refuses.
func (c *Client) Resolve(ctx context.Context, ref Ref, enough func(files []string) bool) (*Snapshot, error) {
	id, revision := ref.ID, cmp.Or(ref.Revision, "main")
	if !filepath.IsLocal(revision) || filepath.Clean(revision) != revision {
		return nil, fmt.Errorf("the revision %q is not a branch, tag or commit", revision)
	}
	cached := &Snapshot{client: c, id: id, revision: revision}
	if pin := cmp.Or(ref.Commit, revision); isObjectID(pin) {
		cached.Commit = pin
	}
	fresh := *cached
	cached.readCache()

	var err error
	switch {
	case c.offline && len(cached.Files) == 0:
		return nil, fmt.Errorf("%s is not a folder, its revision %s is not in the cache at %s, and HF_HUB_OFFLINE forbids a download", id, revision, c.cache)
	case c.offline:
		return cached, nil
	case enough(cached.Files):
		brief, cancel := stall.WithTimeoutCause(ctx, c.patience, fmt.Errorf("%s gave no answer in %s", c.endpoint.Host, c.patience))
		defer cancel()
		if err = fresh.ask(&attempt{ctx: brief, heard: func() {}}); err != nil && ctx.Err() == nil {
			c.report.Report(progress.Event{Stage: progress.Note, Text: fmt.Sprintf("using the cached %s, which may be out of date: %v", id, cmp.Or(context.Cause(brief), err))})
			return cached, nil
		}
	default:
		err = c.retry(ctx, "looking up "+id, c.lookupTimeout, fresh.ask)
	}
	if err != nil {
		return nil, fetchError(err)
	}
	if cached.Commit == "" {
		fresh.Keep()
	}
	return &fresh, nil
}

// readCache fills in what the cache knows. Whatever is unreadable there counts as absent.
func (s *Snapshot) readCache() {
	if s.Commit = cmp.Or(s.Commit, s.readRef()); s.Commit == "" {
		return
	}
	_ = fs.WalkDir(os.DirFS(s.Dir()), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			s.Files = append(s.Files, name)
		}
		return nil
	})
}

func (s *Snapshot) readRef() string {
	data, _ := os.ReadFile(s.path("refs", s.revision))
	if commit := strings.TrimSpace(string(data)); isObjectID(commit) {
		return commit
	}
	return ""
}

// Keep makes this commit the one that its revision means without the Hub. Call
// it once all is fetched, so that a half-downloaded commit never hides a whole one.
// A cache that can't be written is still usable, so failure is no error.
func (s *Snapshot) Keep() {
	if !isObjectID(s.revision) && s.readRef() != s.Commit {
		_ = s.replaceFile(s.path("refs", s.revision), []byte(s.Commit))
	}
}

// ask learns the commit and its files from the Hub.
func (s *Snapshot) ask(a *attempt) error {
	var info struct{ SHA string }
	if info.SHA = s.Commit; info.SHA == "" {
		if _, err := s.getJSON(a, s.client.url("api/models/"+s.id+"/revision", s.revision)+"?expand=sha", &info); err != nil {
			return err
		}
		if !isObjectID(info.SHA) {
			return fmt.Errorf("%s named no commit for %s: check HF_ENDPOINT", s.client.endpoint.Host, s.id)
		}
	}
	tree, err := s.loadTree(a, info.SHA)
	if err != nil {
		return err
	}
	s.Commit, s.tree, s.Files = info.SHA, tree, slices.Sorted(maps.Keys(tree))
	return nil
}

// getJSON decodes one page of the Hub's API.
func (s *Snapshot) getJSON(a *attempt, address string, v any) (http.Header, error) {
	const maxPage = 32 << 20
	response, err := s.get(a.ctx, address, "")
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.TeeReader(io.LimitReader(response.Body, maxPage), a))
	if err != nil {
		return nil, dropped(err)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return nil, fmt.Errorf("%s doesn't answer as a Hub does (%w): check HF_ENDPOINT and any proxy", s.client.endpoint.Host, err)
	}
	return response.Header, nil
}

func dropped(err error) error {
	return transient{error: fmt.Errorf("the connection dropped: %w", err)}
}

// replaceFile writes a file whole or not at all.
func (s *Snapshot) replaceFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temporary := s.path("." + rand.Text())
	defer os.Remove(temporary)
	if err := os.WriteFile(temporary, data, 0o666); err != nil {
		return err
	}
	return os.Rename(temporary, path)
}
