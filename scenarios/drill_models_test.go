//go:build linux

package scenarios

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/fleet"
)

const (
	// voiceLength is the most tokens that a drill's client asks for.
	voiceLength = 256
	weightsFile = "model.safetensors"
)

// checkpoint is one of a model's two sets of weights.
type checkpoint struct {
	path string
	// voices is its greedy reply on one rank and on two, whose sums may round
	// differently. Each is from a server that had nothing else to do.
	voices [][]int
}

func newCheckpoint(s *sandbox, seed int64) checkpoint {
	dir := smallModel(s.t, seed)
	c := checkpoint{path: filepath.Join(dir, weightsFile)}
	for _, ranks := range []string{"1", "2"} {
		alone := s.serve(dir, "--devices", sliced(2), "-tp", ranks, "--max-model-len", "1024")
		c.voices = append(c.voices, alone.answer(dir, voiceLength))
		alone.signal(syscall.SIGTERM)
		alone.wait().succeeded()
	}
	return c
}

// said says whether tokens are the start of the checkpoint's reply.
func (c checkpoint) said(ids []int) bool {
	return slices.ContainsFunc(c.voices, func(voice []int) bool { return len(ids) <= len(voice) && slices.Equal(ids, voice[:len(ids)]) })
}

// spell is a stretch of time that may not have ended. It holds its end in Unix nanoseconds.
type spell struct{ until atomic.Int64 }

func (s *spell) begin() (end func()) {
	s.until.Store(math.MaxInt64)
	return func() { s.until.Store(time.Now().UnixNano()) }
}

func (s *spell) outlasted(t time.Time) bool { return t.UnixNano() < s.until.Load() }

// drillModel is one app's model.
type drillModel struct {
	dir         string
	checkpoints [2]checkpoint

	files    sync.Mutex   // Held by the fault that is changing them.
	current  atomic.Int32 // The checkpoint that was last put in dir.
	changing spell        // The other checkpoint may still answer.
	unusable spell        // The weights are missing or broken, or aren't those that the server opened.
}

func newDrillModel(s *sandbox, seed int64) *drillModel {
	m := &drillModel{dir: smallModel(s.t, seed), checkpoints: [2]checkpoint{newCheckpoint(s, 2*seed), newCheckpoint(s, 2*seed+1)}}
	if err := m.restore(); err != nil {
		s.t.Fatal(err)
	}
	return m
}

// said says whether tokens are right for a request that began at that time.
func (m *drillModel) said(ids []int, began time.Time) bool {
	now := m.current.Load()
	return m.checkpoints[now].said(ids) || m.changing.outlasted(began) && m.checkpoints[1-now].said(ids)
}

// replace changes the weights in one step, to the file that write makes.
func (m *drillModel) replace(write func(path string) error) error {
	next := m.dir + ".next"
	if err := write(next); err != nil {
		return err
	}
	return os.Rename(next, filepath.Join(m.dir, weightsFile))
}

// restore puts the current checkpoint in place. It is a link, so it has the same time whenever it comes back.
func (m *drillModel) restore() error {
	return m.replace(func(path string) error { return os.Link(m.checkpoints[m.current.Load()].path, path) })
}

// truncate puts in half of a checkpoint, as a trainer that is still writing would.
func (m *drillModel) truncate() error {
	whole, err := os.ReadFile(m.checkpoints[1-m.current.Load()].path)
	if err != nil {
		return err
	}
	return m.replace(func(path string) error { return os.WriteFile(path, whole[:len(whole)/2], 0o600) })
}

// onFiles makes a fault of a change to one app's files, during which they may be unusable.
func (d *drill) onFiles(change func(r *rand.Rand, app string, m *drillModel) error) func(*rand.Rand) error {
	return func(r *rand.Rand) error {
		app := pick(r, residents...)
		m := d.models[app]
		m.files.Lock()
		defer m.files.Unlock()
		defer m.unusable.begin()()
		return change(r, app, m)
	}
}

// hideWeights takes a model's weights away for a while, and unloads it so that it needs them.
func (d *drill) hideWeights(r *rand.Rand, app string, m *drillModel) error {
	if err := os.Remove(filepath.Join(m.dir, weightsFile)); err != nil {
		return err
	}
	_, err := d.command("POST /admin/apps/"+app+"/unload", "")
	d.pause(r, 3*time.Second)
	return errors.Join(err, m.restore())
}

// retrain gives a model its other checkpoint, and reloads it. Every later request must get the new one's tokens.
func (d *drill) retrain(r *rand.Rand, app string, m *drillModel) error {
	changed := m.changing.begin()
	m.current.Store(1 - m.current.Load())
	if err := m.restore(); err != nil {
		return err
	}
	for first := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		began := time.Now()
		_, err := d.command("POST /admin/apps/"+app+"/reload", "")
		if err == nil {
			break
		}
		if d.excuse(err, began) == "" && !overtaken(err) || time.Since(first) > drillDeadline {
			return err
		}
		d.count("reload: tried again after another fault or change")
	}
	changed()
	return d.ask(r, app)
}

// breakWeights has the server refuse to reload half a checkpoint. Whatever answers meanwhile must be the old model.
func (d *drill) breakWeights(r *rand.Rand, app string, m *drillModel) error {
	return d.whileBroken(app, func() error { return d.ask(r, app) })
}

func (d *drill) whileBroken(app string, check func() error) error {
	m := d.models[app]
	if err := m.truncate(); err != nil {
		return err
	}
	if _, err := d.command("POST /admin/apps/"+app+"/reload", ""); !hasStatus(err, http.StatusConflict) || !strings.Contains(err.Error(), weightsFile) {
		return errors.Join(fmt.Errorf("%s was reloaded with half its weights, or refused for another cause", app), err)
	}
	return errors.Join(check(), m.restore())
}

// checkBrokenReload needs a time with no other fault, since only then must the very same replicas serve on.
func (d *drill) checkBrokenReload(app string) {
	serving := func() (pids []int) {
		for _, replica := range d.app(app).Replicas {
			if replica.State == fleet.Ready {
				pids = append(pids, replica.PID)
			}
		}
		return pids
	}
	d.answer(app, 1)
	before := serving()
	d.check(d.whileBroken(app, func() error {
		got, after := d.answer(app, voiceLength), serving()
		if !d.models[app].said(got, time.Now()) || !slices.ContainsFunc(after, func(pid int) bool { return slices.Contains(before, pid) }) {
			return fmt.Errorf("after a refused reload, %s has the replicas %v in place of %v, and gave %v", app, after, before, got)
		}
		return nil
	}))
}
