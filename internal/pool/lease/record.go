package lease

import (
	"encoding/json"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/hotseat/hotseat/internal/plan"
)

const maxRecordBytes = 1 << 20

// Record is what a lease says. Other versions of hotseat read it, so its fields may only be added to.
type Record struct {
	ID       string    `json:"id"`
	App      string    `json:"app"`
	Model    string    `json:"model"`
	PID      int       `json:"pid"` // The replica's, or the owner's until there is one.
	OwnerPID int       `json:"owner_pid"`
	UID      int       `json:"uid"`
	Since    time.Time `json:"since"`
	Devices  []Booking `json:"devices"`

	// Spare marks a process that has no model yet, and yields to any that needs its bytes. Older versions count it as a model.
	Spare bool `json:"spare"`
	// Parked marks a model that has given up its KV cache.
	Parked bool `json:"parked"`
}

// Booking is a number of bytes on one device.
type Booking struct {
	Name  string `json:"name"`           // As its holder calls it.
	Card  string `json:"card,omitempty"` // Empty for the host.
	Slice int    `json:"slice"`          // Which of the card's parts of this Size it is.
	Size  int64  `json:"size"`
	Bytes int64  `json:"bytes"`

	// Planned is how many of the bytes the model will use, which is fewer if it books a share. Older versions leave it out.
	Planned int64 `json:"planned,omitempty"`
	// KVCache is how many of those are its KV cache now. Older versions leave it out.
	KVCache int64 `json:"kv_cache,omitempty"`
}

// describe sets what a record says of a plan.
func (r *Record) describe(p plan.Plan) {
	r.Devices, r.Parked = nil, len(p.Sizes) > 0 && p.Size == plan.Parked
	for _, d := range p.Devices() {
		r.Devices = append(r.Devices, bookingOf(p, d))
	}
}

func bookingOf(p plan.Plan, d plan.Device) Booking {
	b := Booking{Name: d.Name, Card: d.Card, Slice: d.Slice.Index, Size: d.Usable, Bytes: p.Booked(d.Name)}
	for _, rank := range p.Ranks {
		if rank.Device.Name == d.Name {
			b.Planned, b.KVCache = b.Planned+rank.Used(), b.KVCache+rank.KV
		}
	}
	return b
}

// decode reads a record and what was appended to it, and makes it safe to print and to add up.
func decode(file io.Reader) (r Record, ok bool) {
	decoder := json.NewDecoder(io.LimitReader(file, maxRecordBytes))
	for decoder.Decode(&r) == nil {
		ok = true
	}
	r.ID, r.App, r.Model = printable(r.ID), printable(r.App), printable(r.Model)
	for i := range r.Devices {
		b := &r.Devices[i]
		b.Name, b.Card = printable(b.Name), printable(b.Card)
		b.Planned, b.KVCache = max(0, min(b.Planned, b.Bytes)), max(0, min(b.KVCache, b.Bytes))
		ok = ok && b.Bytes >= 0 && b.Bytes <= b.Size && b.Size < 1<<50
	}
	return r, ok && len(r.Devices) > 0
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
