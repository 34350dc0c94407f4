//go:build linux

package scenarios

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hotseat/hotseat/internal/client"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/openai"
)

// ask makes one request, plain or streamed, and judges how it ends.
func (d *drill) ask(r *rand.Rand, app string) error {
	ctx, cancel := context.WithTimeout(d.t.Context(), drillDeadline)
	defer cancel()
	tokens, began := 1+r.IntN(voiceLength), time.Now()
	generate := pick(r, d.complete, d.collect)
	got, err := generate(ctx, app, tokens)

	d.mu.Lock()
	d.longest = max(d.longest, time.Since(began))
	d.mu.Unlock()
	if !d.models[app].said(got, began) || err == nil && len(got) != tokens {
		return fmt.Errorf("asked for %d tokens, %s gave %d, or the wrong ones: %v", tokens, app, len(got), got)
	}
	return d.judge("request", app, began, err)
}

// judge counts how a request ended, and gives an error if no fault accounts for that.
func (d *drill) judge(kind, app string, began time.Time, err error) error {
	switch excuse := d.excuse(err, began); {
	case err == nil:
		d.count(kind + ": answered")
	case excuse != "":
		d.count(kind + ": " + excuse)
	case !slices.Contains(residents, app) && hasStatus(err, http.StatusNotFound):
		d.count(kind + ": its app wasn't there")
	default:
		return fmt.Errorf("a %s for %s failed after %v, and no fault accounts for it: %w", kind, app, time.Since(began), err)
	}
	return nil
}

// sample draws two replies with no seed. They are too long to come twice by chance, so a
// repeat means that two requests shared a random stream, whatever became of the app between.
func (d *drill) sample(r *rand.Rand) error {
	ctx, cancel := context.WithTimeout(d.t.Context(), drillDeadline)
	defer cancel()
	app, began := pick(r, drillApps...), time.Now()
	request := greedy(app, 48)
	request.Temperature, request.N = new(2.0), new(2)
	reply, err := client.New(d).Complete(ctx, request)
	if err == nil {
		for _, choice := range reply.Choices {
			if first, seen := d.samples.LoadOrStore(fmt.Sprint(app, choice.TokenIDs), began); seen {
				return fmt.Errorf("%s repeated its sample of %s: %v", app, first.(time.Time).Format(clockFormat), choice.TokenIDs)
			}
		}
	}
	return d.judge("sample", app, began, err)
}

// collect is complete, by way of a stream. After an error it gives the tokens that came before.
func (v *server) collect(ctx context.Context, model string, tokens int) (ids []int, _ error) {
	for chunk, err := range client.New(v).CompleteStream(ctx, greedy(model, tokens)) {
		if err != nil {
			return ids, err
		}
		for _, choice := range chunk.Choices {
			ids = append(ids, choice.TokenIDs...)
		}
	}
	return ids, nil
}

func hasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[*openai.Error](err)
	return ok && refusal.Status == status
}

var namedPID = regexp.MustCompile(`\(pid (\d+)\)`)

// excuse gives the fault that an error rightly blames, or "". It must be the
// server's own error, and name a process that the drill ended, and how, or a
// folder whose weights were unusable. So no other fault may cost a request.
func (d *drill) excuse(err error, began time.Time) string {
	refusal, ok := errors.AsType[*openai.Error](err)
	if !ok {
		return ""
	}
	says := func(text string) bool { return strings.Contains(refusal.Message, text) }
	if match := namedPID.FindStringSubmatch(refusal.Message); match != nil {
		pid, _ := strconv.Atoi(match[1])
		d.mu.Lock()
		defer d.mu.Unlock()
		sent := func(signal syscall.Signal) bool { return began.Sub(d.signalled[blow{pid, signal}]) < drillDeadline }
		switch loading := says("starting") || says("before it answered"); {
		case sent(syscall.SIGKILL) && says("was killed") && loading:
			return "its replica was killed while loading"
		case sent(syscall.SIGKILL) && says("was killed"):
			return "its replica was killed"
		case sent(syscall.SIGSTOP) && (says("made no progress") || says("didn't answer")):
			return "its replica froze while loading"
		case sent(syscall.SIGSTOP) && says("was silent"):
			return "its replica froze"
		}
		return ""
	}
	if d.blamesFiles(refusal.Message, began) {
		return "its weights were missing, broken or changing"
	}
	return ""
}

// blamesFiles says whether a message names a folder whose weights were unusable when some work began.
func (d *drill) blamesFiles(message string, began time.Time) bool {
	// The work may join a load that has already missed the file, and may have been frozen since.
	since := began.Add(-silence)
	if since.UnixNano() < d.thawed.Load() {
		since = since.Add(-longestFreeze)
	}
	for _, m := range d.models {
		if strings.Contains(message, m.dir) && m.unusable.outlasted(since) {
			return true
		}
	}
	return false
}

// overtaken says whether a command was refused because another change to its app came first.
func overtaken(err error) bool {
	return hasStatus(err, http.StatusConflict) && (strings.Contains(err.Error(), "changed; try again") || strings.Contains(err.Error(), "was unloaded"))
}

// command makes a request that isn't for a model. Any reply but a 200 is an *openai.Error.
func (d *drill) command(request, body string) (string, error) {
	ctx, cancel := context.WithTimeout(d.t.Context(), drillDeadline)
	defer cancel()
	status, reply, err := d.try(ctx, request, body)
	if err == nil && status != http.StatusOK {
		err = openai.ParseError(status, []byte(reply))
	}
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", request, body, err)
	}
	return reply, nil
}

// currentStatus is status, for any goroutine.
func (d *drill) currentStatus() (status fleet.Status, err error) {
	reply, err := d.command("GET /admin/status", "")
	if err == nil {
		err = json.Unmarshal([]byte(reply), &status)
	}
	return status, err
}

// watch does as a monitor would, checks that no device is overbooked, and notes the server's memory.
func (d *drill) watch(r *rand.Rand) error {
	kib, err := strconv.ParseInt(procStatus(d.pid(), "RssAnon"), 10, 64)
	if err != nil {
		return fmt.Errorf("the server has gone: %w", err)
	}
	d.mu.Lock()
	d.memory = append(d.memory, kib<<10)
	d.mu.Unlock()
	if _, err := d.command(pick(r, "GET /metrics", "GET /admin/stats", "GET /v1/models"), ""); err != nil {
		return err
	}
	status, err := d.currentStatus()
	if err != nil {
		return err
	}
	for _, device := range status.Devices {
		var booked int64
		for _, holder := range device.Holders {
			if !holder.Foreign { // What others use isn't booked.
				booked += holder.Bytes
			}
		}
		if booked > device.Usable {
			return fmt.Errorf("a device is overbooked: %+v", device)
		}
	}
	return d.checkLeases()
}
