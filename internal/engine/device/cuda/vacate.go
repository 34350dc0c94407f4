package cuda

import "errors"

// Vacate implements device.Vacater. It leaves the context, the kernels and the pinned memory to the
// process's exit, since taking those apart is what makes an exit slow.
func (g *group) Vacate() error {
	c := g.cards[0]
	if g.failed || c.allReducer != nil || g.settings.guard {
		return errors.New("only a working model in one context can vacate its card")
	}
	close(c.parts)
	g.background.Wait()
	g.cards = nil
	return c.annotate(c.context.Do(func() error {
		if err := c.stream.Wait(); err != nil {
			return err
		}
		c.context.Seal(false)
		return c.context.FreeMemory()
	}))
}
