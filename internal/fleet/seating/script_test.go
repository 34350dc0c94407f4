package seating

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/hotseat/hotseat/internal/plan"
)

// TestScripts runs testdata. Each case is a new fleet on devices of 100 bytes,
// and its output has each command with the actions that follow from it:
//
//	app NAME [KEY=VALUE...]   adds an app to the config, or changes it; drop NAME takes it out
//	apply                     applies the config; put APP applies one app of it alone, as a library does
//	request APP...            requests arrive; cancel APP abandons the oldest that is queued
//	ready REPLICA...          replicas finish loading
//	done REPLICA...           one request finishes on each
//	crash REPLICA             a replica or a spare dies, ready or not; exit REPLICA ends one that has vacated
//	load, unload, resize APP  as the commands do, and so does reload APP
//	break APP, mend APP       its files fail their checks, or pass them again
//	stranger DEVICE BYTES     another program's booking changes
//	devices N                 devices appear or vanish
//	fetched APP               the download of an app with slow=1 ends
//	tokenize APP...           requests that need no cache arrive; tokenized REPLICA ends one
//	demand REPLICA BYTES      a replica of an app with weights=N says how much cache its requests need
//	sleep DURATION
//
// Surveys, stops, resizes and other downloads take no time. Surveys are shown if the case says surveys.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			args := keyValues{}
			for _, arg := range d.CmdArgs {
				args[arg.Key] = strings.Join(arg.Vals, "")
			}
			s := &script{
				t: t, state: New(Config{Owner: "us", MinStay: args.duration("stay"), MaxWait: args.duration("maxwait")}),
				machine: newMachine(args.int("devices", 1)), showSurveys: d.HasArg("surveys"),
				names: map[ID]string{}, counts: map[string]int{}, slow: map[string]ID{}, broken: map[string]bool{},
			}
			s.state.SetTime(epoch)
			for line := range strings.Lines(d.Input) {
				words := strings.Fields(line)
				if words[0] != "app" {
					s.out.WriteString(strings.Join(words, " ") + "\n")
				}
				s.run(words[0], words[1:])
				s.settle()
			}
			return s.out.String()
		})
	})
}

type keyValues map[string]string

func parseKeyValues(words []string) keyValues {
	args := keyValues{}
	for _, word := range words {
		key, value, _ := strings.Cut(word, "=")
		args[key] = value
	}
	return args
}

func (kv keyValues) int(key string, fallback int) int {
	if n, err := strconv.Atoi(kv[key]); err == nil {
		return n
	}
	return fallback
}

func (kv keyValues) duration(key string) time.Duration {
	d, _ := time.ParseDuration(kv[key]) // Absent is zero.
	return d
}

type script struct {
	t           *testing.T
	state       *State
	machine     *machine
	showSurveys bool
	out         strings.Builder

	config []AppSpec
	names  map[ID]string // Replicas are A1, A2, and requests a1, a2.
	counts map[string]int
	slow   map[string]ID   // The apps whose downloads take time, with the one under way.
	broken map[string]bool // The apps whose files fail a check.
	wake   time.Time
}

func (s *script) say(format string, args ...any) {
	fmt.Fprintf(&s.out, "  "+format+"\n", args...)
}

func (s *script) number(id ID, prefix string) {
	s.counts[prefix]++
	s.names[id] = fmt.Sprint(prefix, s.counts[prefix])
}

func (s *script) id(name string) ID {
	for id := range maps.Keys(s.names) {
		if s.names[id] == name {
			return id
		}
	}
	s.t.Fatalf("there is no %s after:\n%s", name, &s.out)
	return 0
}

func (s *script) run(command string, words []string) {
	var err error
	switch command {
	case "app":
		s.define(words[0], parseKeyValues(words[1:]))
	case "drop":
		s.config = slices.DeleteFunc(s.config, func(p AppSpec) bool { return p.Name == words[0] })
	case "apply":
		_, err = apply(s.state, s.machine, s.config)
	case "resize":
		args := parseKeyValues(words[1:])
		var ticket ID
		ticket, err = resize(s.state, words[0], args.int("ranks", 0), args.int("replicas", 0))
		s.names[ticket] = "resize"
	case "stranger":
		i, _ := strconv.Atoi(words[0][1:])
		bytes, _ := strconv.ParseInt(words[1], 10, 64)
		b := foreignBooking(i, bytes)
		s.machine.leases[b.id] = b
	case "demand":
		bytes, _ := strconv.ParseInt(words[1], 10, 64)
		r := s.state.replica(s.id(words[0]))
		size := slices.IndexFunc(r.plan.Sizes, func(size plan.CacheSize) bool { return size.Bytes[0] >= bytes })
		s.state.Demanded(r.id, size)
	case "devices":
		s.machine.devices, _ = strconv.Atoi(words[0])
	case "sleep":
		s.sleep(keyValues{"": words[0]}.duration(""))
	default:
		for _, name := range words {
			s.runOn(command, name)
			s.settle()
		}
	}
	if err != nil {
		s.say("refused: %s", brief(err))
	}
}

func (s *script) runOn(command, name string) {
	switch command {
	case "request":
		s.number(s.state.Enqueue(name, false), strings.ToLower(name))
	case "tokenize":
		s.number(s.state.EnqueueCacheless(name, false), strings.ToLower(name))
	case "tokenized":
		s.state.CachelessDone(s.id(name))
	case "put":
		app := s.config[slices.IndexFunc(s.config, func(p AppSpec) bool { return p.Name == name })]
		s.state.Set(name, app.Spec)
	case "cancel":
		s.state.Cancel(s.state.find(name).queue[0].ticket)
	case "load":
		s.names[s.state.Load(name)] = "load"
	case "unload":
		s.names[s.state.Unload(name)] = "unload"
	case "reload":
		s.names[reload(s.state, name, true)] = "reload"
	case "break", "mend":
		s.broken[name] = command == "break"
	case "fetched":
		s.state.Fetched(s.slow[name], nil)
	case "ready":
		s.state.Ready(s.id(name), 0)
	case "done":
		s.state.RequestDone(s.id(name))
	case "exit":
		s.end(s.id(name), nil)
	case "crash":
		s.end(s.id(name), errors.New("it crashed"))
	default:
		s.t.Fatalf("unknown command %s", command)
	}
}

func (s *script) define(name string, args keyValues) {
	least, minimum := int64(args.int("needs", 60)), args.int("min", 0)
	app := AppSpec{name, Spec{
		Model: &toy{ranks: args.int("ranks", 1), least: least, most: int64(args.int("uses", int(least))), weights: int64(args.int("weights", 0))},
		Min:   minimum, Initial: max(1, minimum), Max: args.int("max", max(1, minimum)),
		MaxOngoing: args.int("ongoing", 0), MaxQueued: args.int("queued", 0), TargetOngoing: 2,
		LookBack: args.duration("lookback"), UpscaleDelay: args.duration("up"), DownscaleDelay: args.duration("down"), IdleDelay: args.duration("idle"), Wait: args.duration("wait"),
		TakesSpare: args["spare"] != "",
	}}
	if i := slices.IndexFunc(s.config, func(p AppSpec) bool { return p.Name == name }); i >= 0 {
		s.config[i] = app
	} else {
		s.config = append(s.config, app)
	}
	if args["slow"] != "" {
		s.slow[name] = 0
	}
}

func (s *script) sleep(d time.Duration) {
	began := s.state.now
	for !s.wake.IsZero() && !s.wake.After(began.Add(d)) {
		s.state.SetTime(s.wake)
		before := s.out.String()
		s.settle()
		if said := s.out.String()[len(before):]; said != "" {
			s.out.Reset()
			fmt.Fprintf(&s.out, "%s  after %v:\n%s", before, s.state.now.Sub(began), said)
		}
	}
	s.state.SetTime(began.Add(d))
}

func (s *script) end(worker ID, err error) {
	if strings.HasPrefix(s.names[worker], "spare") {
		s.state.SpareExited(worker)
		return
	}
	delete(s.machine.leases, s.state.HolderID(worker))
	s.state.Exited(worker, err)
}

// settle carries out actions until there are no more.
func (s *script) settle() {
	for {
		var actions []Action
		if actions, s.wake = s.state.Decide(); len(actions) == 0 {
			return
		}
		for _, a := range actions {
			s.perform(a)
		}
	}
}

func (s *script) perform(a Action) {
	switch a.Verb {
	case Survey:
		if s.showSurveys {
			s.say("survey")
		}
		s.state.Surveyed("here", s.state.now, s.machine.survey(), nil)
	case Fetch:
		if _, slow := s.slow[a.App]; slow {
			s.say("fetch %s", a.App)
			s.slow[a.App] = a.Worker
		} else {
			s.state.Fetched(a.Worker, nil)
		}
	case Check:
		if s.broken[a.App] {
			s.state.Checked(a.Worker, errors.New("its files are broken"))
		} else {
			s.state.Checked(a.Worker, nil)
		}
	case Start:
		s.number(a.Worker, a.App)
		var placements []string
		for _, r := range a.Plan.Ranks {
			placements = append(placements, r.Device.Name)
		}
		if a.Spare != 0 {
			placements[len(placements)-1] += " in " + s.names[a.Spare]
		}
		s.say("start %s with %d on %s", s.names[a.Worker], a.Plan.Ranks[0].Booked, strings.Join(placements, ","))
		if err := s.machine.take(booking{id: s.state.HolderID(a.Worker), app: a.App, plan: a.Plan}); err != nil {
			s.say("%s finds its devices taken", s.names[a.Worker])
			s.state.Exited(a.Worker, err)
		}
	case Warm:
		s.number(a.Worker, "spare")
		s.say("warm %s on %s", s.names[a.Worker], a.Plan.Ranks[0].Device.Name)
	case Resize:
		err := s.machine.rebook(s.state.HolderID(a.Worker), a.Plan)
		if err != nil {
			s.say("%s finds no room for a cache of %d", s.names[a.Worker], a.Plan.Ranks[0].KV)
		} else if a.Plan.Size == plan.Parked {
			s.say("park %s", s.names[a.Worker])
		} else {
			s.say("%s gets a cache of %d", s.names[a.Worker], a.Plan.Ranks[0].KV)
		}
		s.state.Resized(a.Worker, err)
	case Pause:
		s.say("pause %s", s.names[a.Worker])
	case Drain:
		s.say("drain %s: %s", s.names[a.Worker], a.Text)
	case Stop:
		if a.Vacate {
			s.say("vacate %s", s.names[a.Worker])
			b := s.machine.leases[s.state.HolderID(a.Worker)]
			b.plan = b.plan.Bare()
			s.machine.leases[b.id] = b
			s.state.Vacated(a.Worker)
			return
		}
		s.say("stop %s", cmp.Or(s.names[a.Worker], "the fetch"))
		if s.names[a.Worker] != "" {
			s.end(a.Worker, nil)
		}
	case Grant:
		s.say("%s goes to %s", s.names[a.Ticket], s.names[a.Worker])
	case Finish:
		if name := cmp.Or(s.names[a.Ticket], "removal"); a.Err != nil {
			s.say("%s fails: %s", name, brief(a.Err))
		} else {
			s.say("%s is done", name)
		}
	case Explain:
		s.say("%s: %s", a.App, brief(errors.New(a.Text)))
	case Fail:
		s.say("%s has failed: %s", a.App, brief(a.Err))
	}
}

// brief leaves out an error's advice.
func brief(err error) string {
	text, _, _ := strings.Cut(err.Error(), ". Use ")
	return text
}
