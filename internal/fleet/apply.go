package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/hotseat/hotseat/internal/fleet/seating"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/replica/wire"
)

// Apply makes these the fleet's apps. They are planned together from their models'
// configs alone, and those that state no share divide the memory. On an error
// nothing changes. Otherwise it returns at once, while pinned apps start (Load
// waits for one), changed apps are replaced and dropped ones drain. An unchanged
// app that is serving keeps its model even if the files have changed: see ReloadIfChanged.
func (f *Fleet) Apply(ctx context.Context, apps []App) error {
	return f.propose(ctx, apps, true, (*proposal).commit)
}

// Put adds one app or changes it, with its files as they are now, and leaves the others alone.
func (f *Fleet) Put(ctx context.Context, app App) error {
	return f.propose(ctx, []App{app}, false, (*proposal).commit)
}

// Placement is where Apply would put an app.
type Placement struct {
	Name   string
	Engine wire.Engine
	Plans  []plan.Plan // One for each pinned replica. An app with none gets one example.
}

// Plan is a dry run of Apply. It gives each app's placement, or the error that Apply would give.
func (f *Fleet) Plan(ctx context.Context, apps []App) (placements []Placement, err error) {
	err = f.propose(ctx, apps, true, func(p *proposal) error {
		allocations, err := p.arrange()
		for i, allocation := range allocations {
			placement := Placement{Name: p.drafts[i].app.Name, Engine: p.drafts[i].version.engine.kind(), Plans: allocation.Reservations}
			if len(allocation.Reservations) == 0 {
				placement.Plans = []plan.Plan{allocation.Example}
			}
			placements = append(placements, placement)
		}
		return err
	})
	return placements, err
}

// proposal is a set of apps that is being checked and planned, before the fleet takes it.
type proposal struct {
	*Fleet
	whole   bool // The drafts replace all of the fleet's apps. Otherwise they go beside them.
	drafts  []*draft
	names   map[string]bool    // Those of the drafts.
	surveys map[string]*survey // By device set.
}

// draft is one app of a proposal.
type draft struct {
	app      App
	reporter *reporter
	version  *version
	kept     bool          // The version is the one that the app already has.
	basis    seating.Model // The version that the app had when the draft was read, or nil if it was absent.
}

// propose reads the apps' configs and surveys their devices, and then calls decide under the lock. An app that
// has been given another version meanwhile is read again, since its draft would undo that reload or resize.
func (f *Fleet) propose(ctx context.Context, apps []App, whole bool, decide func(*proposal) error) error {
	p := &proposal{Fleet: f, whole: whole, names: map[string]bool{}, surveys: map[string]*survey{}}
	for _, app := range apps {
		if err := p.add(app); err != nil {
			return omitAppName(len(apps), forApp(app, err))
		}
	}
	for unread := p.drafts; ; {
		err := p.prepare(ctx, unread)
		if err == nil {
			f.update(func() { unread, err = p.conclude(decide) })
		}
		if err != nil || len(unread) == 0 {
			return omitAppName(len(apps), err)
		}
	}
}

// conclude calls decide, or else gives the drafts whose apps have changed version since they were read.
func (p *proposal) conclude(decide func(*proposal) error) (outdated []*draft, _ error) {
	if p.closed {
		return nil, ErrClosed
	}
	for _, d := range p.drafts {
		if spec, _ := p.state.Spec(d.app.Name); spec.Model != d.basis {
			outdated = append(outdated, d)
		}
	}
	if len(outdated) > 0 {
		return outdated, nil
	}
	for _, s := range p.surveys {
		s.reportTo(p.state)
	}
	return nil, decide(p)
}

// omitAppName takes the app's name out of an error if there is only one app.
func omitAppName(apps int, err error) error {
	if refused, ok := errors.AsType[*seating.AppError](err); ok && apps == 1 {
		return refused.Err
	}
	return err
}

func forApp(app App, err error) error {
	if err == nil {
		return nil
	}
	return &seating.AppError{App: app.Name, Err: err}
}

// maxReads bounds the surveys and the reads of configs that run at once, and so their descriptors and connections.
const maxReads = 32

// prepare gives each of these drafts a version.
func (p *proposal) prepare(ctx context.Context, drafts []*draft) error {
	// Each device set is surveyed once, while the models are read.
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxReads)
	for _, d := range drafts {
		d.version, d.kept = p.newVersion(d.app), false
		if v := d.version; p.surveys[v.deviceSet] == nil {
			s := new(survey)
			p.surveys[v.deviceSet] = s
			group.Go(func() error {
				*s = v.survey(ctx, d.reporter.report)
				return forApp(d.app, s.err)
			})
		}
		group.Go(func() error { return forApp(d.app, p.read(ctx, d)) })
	}
	if err := group.Wait(); err != nil {
		return err
	}

	for _, d := range drafts {
		if d.kept {
			continue
		}
		if err := d.version.fixContext(d.version.engine, p.surveys[d.version.deviceSet].devices); err != nil {
			return forApp(d.app, err)
		}
		d.reporter.notes(d.version.soloPlan.Notes)
	}
	return nil
}

func (p *proposal) add(app App) error {
	app, err := app.withDefaults()
	if err != nil {
		return err
	}
	if p.names[app.Name] {
		return fmt.Errorf("%w: two apps have this name", ErrInvalid)
	}
	p.names[app.Name] = true
	p.drafts = append(p.drafts, &draft{app: app, reporter: newReporter(app.Report)})
	return nil
}

// read describes a draft's model, unless the app can keep its present version.
func (p *proposal) read(ctx context.Context, d *draft) (err error) {
	if current, engine, leftAlone := p.reusable(d); current != nil && (leftAlone || engine.verify() == nil) {
		d.version, d.kept = current, true
		return nil
	}
	d.version.engine, err = describe(ctx, d.app, d.reporter.report)
	return err
}

// reusable gives an app's present version if that suits its new settings. A resized
// version suits only unchanged settings, so any change to an app undoes its resize.
// Apply leaves alone an unchanged app that is serving, whatever has become of its files.
func (p *proposal) reusable(d *draft) (_ *version, _ engine, leftAlone bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	report, ok := p.state.App(d.app.Name)
	d.basis = report.Spec.Model
	if !ok {
		return nil, nil, false
	}
	v, unchanged := report.Spec.Model.(*version), sameApp(p.entries[d.app.Name].given, d.app)
	if sameReplicas(v.app, d.app) && (v.ranks == 0 || unchanged) {
		return v, v.engine, p.whole && unchanged && report.Serving()
	}
	return nil, nil, false
}

// unchanged reports whether the fleet already has this app, with the same version and settings.
func (p *proposal) unchanged(d *draft) bool {
	spec, ok := p.state.Spec(d.app.Name)
	return ok && spec.Model == d.version && sameApp(p.entries[d.app.Name].given, d.app)
}

func (p *proposal) spec(d *draft) seating.Spec {
	if p.unchanged(d) {
		spec, _ := p.state.Spec(d.app.Name)
		return spec
	}
	return d.app.spec(d.version)
}

// dropped lists the apps that the proposal removes.
func (p *proposal) dropped() []string {
	if !p.whole {
		return nil
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.entries)), func(name string) bool { return p.names[name] })
}

func (p *proposal) arrange() ([]seating.Allocation, error) {
	try := func() ([]seating.Allocation, error) {
		var specs []seating.AppSpec
		for _, d := range p.drafts {
			specs = append(specs, seating.AppSpec{Name: d.app.Name, Spec: p.spec(d)})
		}
		return p.state.Arrange(specs, p.dropped())
	}
	allocations, err := try()
	if err == nil {
		return allocations, nil
	}
	// An app that has only been given more replicas may need to replace its present ones with smaller ones.
	again := false
	for _, d := range p.drafts {
		if d.kept && !p.unchanged(d) {
			d.version, again = d.version.clone(), true
		}
	}
	if again {
		return try()
	}
	return nil, err
}

func (p *proposal) commit() error {
	allocations, err := p.arrange()
	if err != nil {
		return err
	}
	for _, name := range p.dropped() {
		p.remove(name, ErrNoApp, func(error) {})
	}
	for i, d := range p.drafts {
		name := d.app.Name
		if !p.unchanged(d) {
			p.state.Set(name, d.app.spec(d.version))
		}
		p.state.SetAllocation(name, allocations[i])
		e := p.entries[name]
		if e == nil {
			e = p.newEntry(d.reporter)
			e.nextSerial = p.firstSerial(d.app)
			p.entries[name] = e
		}
		e.given, e.fromApply = d.app, p.whole
		e.redirect(d.app.Report)
	}
	return nil
}
