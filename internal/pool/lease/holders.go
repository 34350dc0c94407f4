package lease

import (
	"math/bits"

	"github.com/hotseat/hotseat/internal/plan"
)

// Booked is the bytes that the records book on a card, or on the host if card is empty.
func Booked(records []Record, card string) (bytes int64) {
	for _, r := range records {
		for _, b := range r.Devices {
			if b.Card == card {
				bytes += b.Bytes
			}
		}
	}
	return bytes
}

// Holders says who holds how much of d, given the machine's leases and the
// bytes that are in use on d's card without one.
//
// Programs may cut one card differently. A booking on a slice of d's size lies
// on that slice. Any other is only bytes somewhere on the card: it fills what
// d's cut leaves over first, and then each slice in proportion to its room. So
// no view of a card shows more free than the card has.
func Holders(d plan.Device, records []Record, foreign int64) []plan.Holder {
	cut := d.Slice
	if cut.Count == 0 {
		cut = plan.Slice{Count: 1, Whole: d.Usable}
	}
	sliced := int64(cut.Count) * d.Usable
	card := cardRoom{mine: d.Usable, all: sliced, over: cut.Whole - sliced}

	own, loose := make([]int64, len(records)), make([]int64, len(records))
	for i, r := range records {
		for _, b := range r.Devices {
			switch {
			case b.Card != d.Card:
			case b.Size != d.Usable || b.Slice >= cut.Count:
				loose[i] += b.Bytes
			case b.Slice == cut.Index:
				own[i], card.mine, card.all = own[i]+b.Bytes, card.mine-b.Bytes, card.all-b.Bytes
			default:
				card.all -= b.Bytes
			}
		}
	}
	var holders []plan.Holder
	for i, r := range records {
		if bytes := own[i] + card.take(loose[i]); bytes > 0 {
			holders = append(holders, plan.Holder{ID: r.ID, App: r.App, PID: r.PID, Bytes: bytes, Spare: r.Spare})
		}
	}
	if bytes := card.take(foreign); bytes > 0 {
		holders = append(holders, plan.Holder{App: plan.ForeignApp, Bytes: bytes, Foreign: true})
	}
	return holders
}

// cardRoom is the room left on a card: on one slice, on all its slices together, and outside the slices.
type cardRoom struct{ mine, all, over int64 }

// take places bytes on the card, and returns the one slice's part, rounded up.
func (s *cardRoom) take(bytes int64) int64 {
	outside := max(min(bytes, s.over), 0)
	inside := min(bytes-outside, s.all)
	s.over -= outside
	if inside <= 0 || s.mine <= 0 {
		return 0
	}
	high, low := bits.Mul64(uint64(inside), uint64(s.mine))
	quotient, remainder := bits.Div64(high, low, uint64(s.all))
	part := int64(quotient + min(remainder, 1))
	s.mine, s.all = s.mine-part, s.all-inside
	return part
}
