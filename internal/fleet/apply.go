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

// Apply makes these the fleet's apps. They are planned together from their
// configs alone, and those that state no share divide the memory. On an error
// nothing changes. Otherwise it returns at once, while pinned apps start (Load
// waits for one), changed apps are replaced and the others drain.
func (f *Fleet) Apply(ctx context.Context, apps []App) error {
	return f.propose(ctx, apps, func(p *proposal) error { return p.commit(true) })
}

// Put adds one app or changes it, as Apply would, and leaves the others as they are.
func (f *Fleet) Put(ctx context.Context, app App) error {
	return f.propose(ctx, []App{app}, func(p *proposal) error { return p.commit(false) })
}

// Placement is where Apply would put an app.
type Placement struct {
	Name   string
	Engine wire.Engine
	Plans  []plan.Plan // One for each pinned replica, or else one for the app beside the pinned ones.
}

// Plan is Apply without the change: it gives each app's placement, or the same refusal.
func (f *Fleet) Plan(ctx context.Context, apps []App) (placements []Placement, err error) {
	err = f.propose(ctx, apps, func(p *proposal) error {
		shares, err := p.arrange(true)
		for i, share := range shares {
			placement := Placement{Name: p.drafts[i].app.Name, Engine: p.drafts[i].build.engine.kind(), Plans: share.Homes}
			if len(share.Homes) == 0 {
				placement.Plans = []plan.Plan{share.Example}
			}
			placements = append(placements, placement)
		}
		return err
	})
	return placements, err
}

// proposal is a set of apps on its way into the fleet.
type proposal struct {
	*Fleet
	drafts  []*draft
	surveys map[string]*survey // By site.
}

type draft struct {
	app      App
	reporter *reporter
	build    *build
	kept     bool // build is the one that the app has now.
}

// propose reads all that planning the apps takes, and then calls decide under the lock.
func (f *Fleet) propose(ctx context.Context, apps []App, decide func(*proposal) error) error {
	p := &proposal{Fleet: f, surveys: map[string]*survey{}}
	err := p.prepare(ctx, apps)
	if err == nil {
		f.update(func() {
			for _, s := range p.surveys {
				s.tell(f.state)
			}
			if err = ErrClosed; !f.closed {
				err = decide(p)
			}
		})
	}
	return blame(len(apps), err)
}

// blame leaves out the app's name where there is only one that it could be.
func blame(apps int, err error) error {
	if refused, ok := errors.AsType[*seating.AppError](err); ok && apps == 1 {
		return refused.Err
	}
	return err
}

func about(app App, err error) error {
	if err == nil {
		return nil
	}
	return &seating.AppError{App: app.Name, Err: err}
}

func (p *proposal) prepare(ctx context.Context, apps []App) error {
	for _, app := range apps {
		if err := p.add(app); err != nil {
			return about(app, err)
		}
	}

	// Each site is surveyed once, while the models are read.
	group, ctx := errgroup.WithContext(ctx)
	for _, d := range p.drafts {
		if b := d.build; p.surveys[b.site] == nil {
			s := new(survey)
			p.surveys[b.site] = s
			group.Go(func() error {
				*s = b.survey(ctx, d.reporter.report)
				return about(d.app, s.err)
			})
		}
		group.Go(func() error { return about(d.app, p.read(ctx, d)) })
	}
	if err := group.Wait(); err != nil {
		return err
	}

	for _, d := range p.drafts {
		if d.kept {
			continue
		}
		if err := d.build.fix(d.build.engine, p.surveys[d.build.site].devices); err != nil {
			return about(d.app, err)
		}
		d.reporter.notes(d.build.alone.Notes)
	}
	return nil
}

func (p *proposal) add(app App) error {
	app, err := app.withDefaults()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(p.drafts, func(d *draft) bool { return d.app.Name == app.Name }) {
		return fmt.Errorf("%w: two apps have this name", ErrInvalid)
	}
	p.drafts = append(p.drafts, &draft{app: app, reporter: newReporter(app.Report), build: p.newBuild(app)})
	return nil
}

// read describes a draft's model, unless the app has a build that will do and whose files are unchanged.
func (p *proposal) read(ctx context.Context, d *draft) (err error) {
	if current, engine := p.reusable(d.app); current != nil && engine.verify() == nil {
		d.build, d.kept = current, true
		return nil
	}
	d.build.engine, err = describe(ctx, d.app, d.reporter.report)
	return err
}

// reusable gives an app's build if it suits the app as it is now wanted. A resize lasts for as long as the app is unchanged.
func (f *Fleet) reusable(app App) (*build, engine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	spec, ok := f.state.Spec(app.Name)
	if !ok {
		return nil, nil
	}
	b := spec.Model.(*build)
	if sameReplicas(b.app, app) && (b.ranks == 0 || sameApp(f.entries[app.Name].given, app)) {
		return b, b.engine
	}
	return nil, nil
}

// unchanged says whether the fleet has this very app already.
func (p *proposal) unchanged(d *draft) bool {
	spec, ok := p.state.Spec(d.app.Name)
	return ok && spec.Model == d.build && sameApp(p.entries[d.app.Name].given, d.app)
}

func (p *proposal) spec(d *draft) seating.Spec {
	if p.unchanged(d) {
		spec, _ := p.state.Spec(d.app.Name)
		return spec
	}
	return d.app.spec(d.build)
}

// dropped lists the apps that aren't in the proposal.
func (p *proposal) dropped() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(p.entries)), func(name string) bool {
		return slices.ContainsFunc(p.drafts, func(d *draft) bool { return d.app.Name == name })
	})
}

// arrange plans the proposal, in place of the other apps if it is the whole set.
func (p *proposal) arrange(whole bool) ([]seating.Share, error) {
	var dropped []string
	if whole {
		dropped = p.dropped()
	}
	try := func() ([]seating.Share, error) {
		var parties []seating.Party
		for _, d := range p.drafts {
			parties = append(parties, seating.Party{Name: d.app.Name, Spec: p.spec(d)})
		}
		return p.state.Arrange(parties, dropped)
	}
	shares, err := try()
	if err == nil {
		return shares, nil
	}
	// An app that has only been given more replicas may have to replace those that it has with smaller ones.
	again := false
	for _, d := range p.drafts {
		if d.kept && !p.unchanged(d) {
			d.build, again = d.build.clone(), true
		}
	}
	if again {
		return try()
	}
	return nil, err
}

func (p *proposal) commit(whole bool) error {
	shares, err := p.arrange(whole)
	if err != nil {
		return err
	}
	if whole {
		for _, name := range p.dropped() {
			p.remove(name, ErrNoApp, func(error) {})
		}
	}
	for i, d := range p.drafts {
		name := d.app.Name
		if !p.unchanged(d) {
			p.state.Set(name, d.app.spec(d.build))
		}
		p.state.SetShare(name, shares[i])
		e := p.entries[name]
		if e == nil {
			e = &entry{reporter: d.reporter}
			e.ctx, e.cancel = context.WithCancel(p.ctx)
			p.entries[name] = e
		}
		e.given, e.together = d.app, whole
		e.redirect(d.app.Report)
	}
	return nil
}
