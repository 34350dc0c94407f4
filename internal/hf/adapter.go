package hf

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/hf/checkpoint"
	"github.com/hotseat/hotseat/internal/hf/hub"
	"github.com/hotseat/hotseat/internal/hf/peft"
	"github.com/hotseat/hotseat/internal/progress"
)

const adapterConfigFile = "adapter_config.json"

// adapterFiles are the names that an adapter's weights may have, best first.
var adapterFiles = []string{"adapter_model.safetensors", "adapter_model.bin"}

// ErrIsAdapter is the error of Describe and Open for an adapter, which only runs on its base.
var ErrIsAdapter = errors.New("is a PEFT adapter, and not a whole model with its own config.json and weights")

// ErrAdapterChanged means that an adapter's files are no longer the ones that were opened.
var ErrAdapterChanged = errors.New("has changed since the adapter was opened")

// Adapter is one version of a LoRA adapter, before its values are read. It never changes, so goroutines may share it.
type Adapter struct {
	Name     string // As it was given: a folder or a Hub id.
	Dir      string
	Revision string // The Hub commit, or "" for a plain folder.

	Base, BaseRevision string // As its config names them.
	Rank               int    // The greatest of any module.

	// Only OpenAdapter sets these. Fingerprint differs for any other files, and whenever these are written to.
	File        File
	Fingerprint string

	config   *peft.Config
	modules  []adapterModule
	saved    []*checkpoint.Tensor // Whatever else the file holds.
	versions []version
}

// version is a file as it was. Unlike a Stamp, it also tells a file that was rewritten and given its old time again, as by cp -p.
type version struct {
	path                    string
	size, modified, changed int64
	inode                   uint64
}

func versionOf(path string) version {
	var s unix.Stat_t
	_ = unix.Stat(path, &s) // Whoever reads the file reports why it isn't there.
	return version{path, s.Size, s.Mtim.Nano(), s.Ctim.Nano(), s.Ino}
}

// DescribeAdapter reads only an adapter's config, and downloads no weights. It gives nil and no error if source
// is something else, as is a model that has an adapter's files beside its own. Its errors are as Describe's.
func DescribeAdapter(ctx context.Context, source Source, report progress.Func) (*Adapter, error) {
	return runOnAdapter(ctx, source, report, func(o *opener, ctx context.Context) (*Adapter, error) {
		err := o.locateAdapter(ctx, func(files []string) bool {
			return slices.Contains(files, adapterConfigFile) || slices.Contains(files, configFile)
		})
		if err != nil {
			return nil, err
		}
		if !o.model.isAdapter() {
			return nil, nil
		}
		return o.readAdapterConfig(ctx)
	})
}

// OpenAdapter fetches what is missing of an adapter, and validates all that doesn't depend on its base. Its errors are as Describe's.
func OpenAdapter(ctx context.Context, source Source, report progress.Func) (*Adapter, error) {
	return runOnAdapter(ctx, source, report, (*opener).openAdapter)
}

func runOnAdapter(ctx context.Context, source Source, report progress.Func, work func(*opener, context.Context) (*Adapter, error)) (*Adapter, error) {
	var adapter *Adapter
	_, err := run(ctx, source, report, func(o *opener, ctx context.Context) (err error) {
		adapter, err = work(o, ctx)
		return err
	})
	switch {
	case err == nil:
		return adapter, nil
	case ctx.Err() == nil && !mayPass(err):
		return nil, fault.BadModel.Mark(err)
	}
	return nil, err
}

func (o *opener) locateAdapter(ctx context.Context, enough func([]string) bool) (err error) {
	o.model, err = o.locate(ctx, hub.Ref{ID: o.source.Model, Revision: o.source.Revision, Commit: o.source.Commit}, enough)
	return err
}

func (o *opener) readAdapterConfig(ctx context.Context) (*Adapter, error) {
	if err := o.model.fetch(ctx, []string{adapterConfigFile}); err != nil {
		return nil, err
	}
	a, path := &Adapter{Name: o.source.Model, Dir: o.model.dir}, o.model.path(adapterConfigFile)
	if o.model.snapshot != nil {
		a.Revision = o.model.snapshot.Commit
	}
	o.noteVersion(a, path)
	var values map[string]json.RawMessage
	err := o.readJSON(path, &values)
	if err != nil {
		return nil, err
	}
	if a.config, err = peft.Parse(values); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	a.Base, a.BaseRevision, a.Rank = a.config.Base, a.config.BaseRevision, a.config.GreatestRank()
	return a, nil
}

// noteVersion comes before a file is read, so that Verify sees a write that overlaps the reading.
func (o *opener) noteVersion(a *Adapter, path string) {
	defer o.watch.reading(path)()
	a.versions = append(a.versions, versionOf(path))
}

func (o *opener) openAdapter(ctx context.Context) (*Adapter, error) {
	weightsAmong := func(files []string) int {
		return slices.IndexFunc(adapterFiles, func(name string) bool { return slices.Contains(files, name) })
	}
	err := o.locateAdapter(ctx, func(files []string) bool {
		return slices.Contains(files, adapterConfigFile) && weightsAmong(files) >= 0
	})
	if err != nil {
		return nil, err
	}
	if !o.model.has(adapterConfigFile) {
		return nil, fmt.Errorf("%s has no %s, so it is not a LoRA adapter", o.model.name, adapterConfigFile)
	}
	a, err := o.readAdapterConfig(ctx)
	if err != nil {
		return nil, err
	}
	best := weightsAmong(o.model.files)
	if best < 0 {
		return nil, fmt.Errorf("%s has no weights: expected %s or %s", o.model.name, adapterFiles[0], adapterFiles[1])
	}
	if err := o.model.fetch(ctx, adapterFiles[best:best+1]); err != nil {
		return nil, err
	}
	path := o.model.path(adapterFiles[best])
	o.noteVersion(a, path)
	tensors, stamp, err := o.readHeader(ctx, path)
	if err != nil {
		return nil, err
	}
	if err := a.findModules(tensors); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	o.model.keep()
	sum := sha256.Sum256(fmt.Append(nil, a.versions))
	a.File, a.Fingerprint = File{Path: path, Size: stamp.Size}, hex.EncodeToString(sum[:16])
	return a, nil
}

// Verify gives ErrAdapterChanged unless the files are still the ones that were opened.
func (a *Adapter) Verify() error {
	for _, then := range a.versions {
		if versionOf(then.path) != then {
			return fmt.Errorf("%s %w", then.path, ErrAdapterChanged)
		}
	}
	return nil
}
