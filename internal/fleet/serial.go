package fleet

import (
	"maps"
	"net/http"
	"strconv"

	"github.com/hotseat/hotseat/internal/openai"
)

// rangeStep spreads the apps' ranges of serial numbers evenly over all 64 bits,
// however many there are. It is 2^64 divided by the golden ratio.
const rangeStep = 0x9e3779b97f4a7c15

// firstSerial gives a new app the start of its serial numbers. That is 0, unless
// another app has served under one of its names: one that was removed, or one that
// shares its clients. Those clients would otherwise see the same samples twice.
// The fleet's lock must be held.
func (f *Fleet) firstSerial(app App) uint64 {
	var earlier uint64
	for _, name := range app.Names {
		earlier = max(earlier, f.rangesByName[name])
	}
	for _, name := range app.Names {
		f.rangesByName[name] = earlier + 1
	}
	return earlier * rangeStep
}

// numbered gives a request that has an openai.SerialHeader, if it may sample. A caller
// may have set one. Otherwise the body isn't parsed for the number of choices, and
// the request takes as many numbers as any could need.
func (t transport) numbered(request *http.Request) *http.Request {
	if !runsModel(request) || request.Header.Get(openai.SerialHeader) != "" {
		return request
	}
	var serial uint64
	t.fleet.mu.Lock()
	if e := t.fleet.entries[t.app]; e != nil {
		serial = e.nextSerial
		e.nextSerial += openai.MaxChoices
	}
	t.fleet.mu.Unlock()

	numbered := *request // The caller's request may not be changed.
	numbered.Header = http.Header{openai.SerialHeader: {strconv.FormatUint(serial, 10)}}
	maps.Copy(numbered.Header, request.Header)
	return &numbered
}
