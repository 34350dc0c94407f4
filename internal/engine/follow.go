package engine

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"unsafe"

	"github.com/hotseat/hotseat/internal/engine/device"
	"github.com/hotseat/hotseat/internal/engine/loader"
)

// An order is one call that the first process makes to its devices. The others
// make the same calls in the same order, so they too stay a step ahead. The zero order is to collect.
type order struct {
	Submit *device.Batch
	Masks  []byte // To apply. They go as bytes because gob would encode words one by one.

	Band *loader.Band // To put in an adapter's slot. It comes before any step that needs it, and after all that needed the slot before.
}

// bytesOf views words as they lie in memory, which is little-endian wherever hotseat runs.
func bytesOf(words []uint32) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 4*len(words))
}

func (r *ranks) lead(o order) error {
	if r.followers == nil {
		return nil
	}
	if err := r.followers.Encode(o); err != nil {
		return fmt.Errorf("sending a step to the other machines: %w", err)
	}
	return nil
}

// Follow loads the Local ranks of a replica whose first process called Start,
// and runs that one's steps on them. orders gives what it writes to
// Config.Followers. Follow returns nil when orders ends, and otherwise when ctx
// does or the ranks fail. The caller should then close orders and the peers, so
// that no read is left waiting and the other processes fail at once.
func Follow(ctx context.Context, config Config, orders io.Reader) error {
	r, err := load(ctx, config, openDevice)
	if err != nil {
		return err
	}
	err = r.drive(ctx, func(ctx context.Context) error { return r.follow(ctx, orders) })
	return cmp.Or(err, r.close())
}

func (r *ranks) follow(ctx context.Context, orders io.Reader) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// The first process is at most two steps ahead, so with this much room its writes don't wait for a device.
	queue := make(chan order, 6)
	var readErr error
	go func() {
		defer close(queue)
		readErr = readOrders(ctx, orders, queue)
	}()

	for {
		var err error
		select {
		case o, ok := <-queue:
			switch {
			case !ok:
				return readErr
			case o.Submit != nil:
				err = r.submit(o.Submit)
			case o.Band != nil:
				err = r.slots.Put(ctx, o.Band)
			case o.Masks != nil:
				err = r.applyMasks(func(room []uint32) []uint32 { return room[:copy(bytesOf(room), o.Masks)/4] })
			default:
				_, err = r.collect(ctx)
			}
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return err
		}
	}
}

func readOrders(ctx context.Context, orders io.Reader, queue chan<- order) error {
	decoder := gob.NewDecoder(orders)
	for {
		var o order
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("receiving a step from rank 0: %w", err)
		}
		select {
		case queue <- o:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
