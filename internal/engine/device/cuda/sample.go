package cuda

import (
	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/layout"
	"github.com/hotseat/hotseat/internal/nvidia"
)

func (o *ops) Sample(logits device.Buffer, shares []layout.Span) {
	o.flushSum()
	o.logits, o.shares = logits.(*buffer), shares
	if !o.card.shape.masked {
		o.sample()
	}
}

func (o *ops) sample() {
	c, mine, shares := o.card, o.logits, o.shares
	rows, share := o.rows(mine), shares[c.group.config.Local.Start+o.index]
	switch all := mine.at; {
	case rows == 0:
	case len(c.group.members) > 1:
		o.sampleAcrossCards(mine, share, shares)
	default:
		if stride := layout.Padded(c.vocab()); len(shares) > 1 { // The card's slices put their shares side by side.
			all = c.scratchFor(layout.AllLogits, mine.capacity*stride*4)
			c.copyRows(all.Plus(share.Start*4), stride, mine, rows)
		}
		o.barrier(func() { c.launchSample(all, 0, layout.Span{}) })
	}
}

// launchSample answers every output, if results is 0. Otherwise logits holds only
// this card's range of the whole rows, and their answers go to results.
func (c *card) launchSample(logits, results nvidia.Address, wholeRows layout.Span) {
	kernel := c.sample
	if c.sampleInMode != nil {
		kernel = c.sampleInMode
	} else if c.shape.masked {
		kernel = c.sampleMasked
	}
	c.launch(kernel, nvidia.Grid{X: c.shape.rows[layout.PerOutput], Threads: sampleThreads}, logits, layout.Padded(c.vocab()), c.vocab(),
		c.scratch[layout.Histories].At, c.scratch[layout.Masks].At, c.scratch[layout.LastTokens].At, results, wholeRows.Start, wholeRows.Len)
}

// sampleAcrossCards samples where each card has only a share of the vocabulary.
//
//  1. For a greedy row, each card finds the best token of its own share.
//  2. Other rows need all their logits. They are dealt out among the cards, and each
//     card receives the other shares of its own rows only, and samples those.
//  3. Each card sends the others its choices, and all arrive at the same tokens.
func (o *ops) sampleAcrossCards(logits *buffer, share layout.Span, shares []layout.Span) {
	c, rows := o.card, o.rows(logits)
	x := logitsExchange{card: c, shares: shares, cards: len(c.group.members), me: c.member()}
	x.perCard = ceilDiv(c.shape.wholeRows, x.cards)
	vocab, stride, histories := c.vocab(), layout.Padded(c.vocab()), c.scratch[layout.Histories].At

	messageBytes := layout.ChoicesBytes(rows, x.perCard)
	messages := c.scratchFor(layout.Choices, x.cards*messageBytes)
	own := messages.Plus(x.me * messageBytes)
	c.launch(c.bestOfShare, nvidia.Grid{X: rows, Threads: sampleThreads}, logits.at, logits.stride, share.Start, share.Len,
		histories, stride, c.scratch[layout.Masks].At, vocab, own, o.onCard > 0)

	columns, incomingBytes := x.columns(x.me), roundUp(x.perCard*vocab*4, 256)
	x.incoming = c.scratchFor(layout.AllLogits, incomingBytes+4*max(c.shape.wholeRows*columns.Len, x.perCard*stride))
	x.outgoing = x.incoming.Plus(incomingBytes)
	if x.perCard > 0 {
		c.launch(c.packShare, rowCopyGrid(rows, share.Len), x.outgoing.Plus((share.Start-columns.Start)*4), columns.Len, logits.at, logits.stride, share.Len)
	}

	o.barrier(func() {
		if x.perCard > 0 {
			c.launchSample(x.gatherRows(), own.Plus(8*rows), x.rows(x.me))
		}
		send, receive := make([]nvidia.Region, x.cards), make([]nvidia.Region, x.cards)
		used := 8*rows + layout.ResultBytes*x.perCard
		for peer := range x.cards {
			if peer != x.me {
				send[peer], receive[peer] = nvidia.Region{At: own, Bytes: used}, nvidia.Region{At: messages.Plus(peer * messageBytes), Bytes: used}
			}
		}
		c.allReducer.allToAll(send, receive, used)
		c.stream.Overlap = false
		c.launch(c.commit, nvidia.Grid{X: ceilDiv(rows, warp), Threads: warp},
			messages, messageBytes, x.cards, rows, x.perCard, histories, stride, c.scratch[layout.LastTokens].At)
	})
}

// logitsExchange is how one step's whole rows of logits cross between cards.
type logitsExchange struct {
	*card
	shares    []layout.Span // Each rank's, of the vocabulary.
	cards, me int
	perCard   int // The most rows that one card samples.

	outgoing nvidia.Address // [whole rows, this card's columns]
	incoming nvidia.Address // For each card, [perCard, its columns].
}

// columns gives a card's share of the vocabulary.
func (x *logitsExchange) columns(card int) layout.Span {
	ranks := x.group.members[card]
	first, last := x.shares[ranks.Start], x.shares[ranks.Start+ranks.Len-1]
	return layout.Span{Start: first.Start, Len: last.Start + last.Len - first.Start}
}

// rows gives the whole rows that a card samples.
func (x *logitsExchange) rows(card int) layout.Span {
	start := min(card*x.perCard, x.shape.wholeRows)
	return layout.Span{Start: start, Len: min(x.perCard, x.shape.wholeRows-start)}
}

// gatherRows trades shares with the other cards, and gives this card's rows, [rows, padded vocabulary].
func (x *logitsExchange) gatherRows() nvidia.Address {
	send, receive, longest := make([]nvidia.Region, x.cards), make([]nvidia.Region, x.cards), 0
	myRows, myColumns := x.rows(x.me).Len, x.columns(x.me).Len
	for peer := range x.cards {
		rows, columns := x.rows(peer), x.columns(peer)
		send[peer] = nvidia.Region{At: x.outgoing.Plus(rows.Start * myColumns * 4), Bytes: rows.Len * myColumns * 4}
		receive[peer] = nvidia.Region{At: x.incoming.Plus(x.perCard * columns.Start * 4), Bytes: myRows * columns.Len * 4}
		longest = max(longest, x.perCard*columns.Len*4)
	}
	if myRows > 0 {
		x.stream.Copy(receive[x.me].At, send[x.me].At, send[x.me].Bytes)
	}
	send[x.me].Bytes, receive[x.me].Bytes = 0, 0
	x.allReducer.allToAll(send, receive, longest)
	x.stream.Overlap = false

	whole := x.outgoing // What it held has been sent.
	for peer := range x.cards {
		columns := x.columns(peer)
		part := buffer{at: receive[peer].At, extent: layout.PerOutput, cols: columns.Len, stride: columns.Len}
		x.copyRows(whole.Plus(columns.Start*4), layout.Padded(x.vocab()), &part, myRows)
	}
	return whole
}
