package plan

import "slices"

// SpareApp is the App of a spare's Holders.
const SpareApp = "(spare)"

// Bare gives what a replica of the plan holds while it has no model: one rank's Overhead on each card, or on the host.
func (p Plan) Bare() (bare Plan) {
	for _, r := range p.Ranks {
		if !slices.ContainsFunc(bare.Ranks, r.sameCard) {
			bare.Ranks = append(bare.Ranks, Rank{Device: r.Device, Overhead: r.Overhead, Booked: r.Overhead})
		}
	}
	return bare
}

// SameCards reports whether two plans use the same cards in the same order, or both only the host.
func (p Plan) SameCards(q Plan) bool {
	return slices.EqualFunc(p.Bare().Ranks, q.Bare().Ranks, Rank.sameCard)
}

func (r Rank) sameCard(other Rank) bool {
	return r.Device.Node == other.Device.Node && r.Device.Card == other.Device.Card
}
