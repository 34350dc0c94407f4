package local

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/plan"
)

// maxSlices is far more than any model has heads to put on them.
const maxSlices = 1024

// choice is one item of a list of devices, such as cuda:1 or cpu/8@256MiB.
type choice struct {
	text   string
	kind   plan.Kind
	index  int   // Among the visible cards.
	slices int   // 0 for the whole.
	size   int64 // Of each slice, or 0 for an equal part.
}

// parseChoices reads a list of devices. It doesn't know auto or a bare cuda, which name no list.
func parseChoices(list string) ([]choice, error) {
	var choices []choice
	for item := range strings.SplitSeq(list, ",") {
		c, ok := parseChoice(strings.TrimSpace(item))
		switch {
		case !ok:
			return nil, fault.OptionErrorf("devices", "devices: can't read %q: use auto, cpu, cuda, a list such as cuda:0,cuda:2, "+
				"or 1 to %d slices such as cuda:0/2 or cpu/8@256MiB", item, maxSlices)
		case len(choices) > 0 && c.kind != choices[0].kind:
			return nil, fault.OptionErrorf("devices", "devices: %q mixes the CPU and GPUs: a model runs on one kind", list)
		case slices.ContainsFunc(choices, func(other choice) bool { return other.index == c.index }):
			return nil, fault.OptionErrorf("devices", "devices: %q names a device twice: to put two ranks on one, slice it, as in cuda:0/2", list)
		}
		choices = append(choices, c)
	}
	return choices, nil
}

func parseChoice(text string) (c choice, ok bool) {
	whole, cut, isCut := strings.Cut(text, "/")
	c.text, c.kind, ok = text, plan.CPU, whole == "cpu"
	if number, isCard := strings.CutPrefix(whole, "cuda:"); isCard {
		index, err := strconv.ParseUint(number, 10, 16)
		c.kind, c.index, ok = plan.CUDA, int(index), err == nil
	}
	if !isCut {
		return c, ok
	}
	count, size, isSized := strings.Cut(cut, "@")
	c.slices, _ = strconv.Atoi(count)
	c.size, _ = bytesize.Parse(size)
	return c, ok && c.slices > 0 && c.slices <= maxSlices && isSized == (c.size > 0)
}

// Cut gives the devices that a choice such as cpu or cpu/4@1GiB makes of a host.
func Cut(choice string, host plan.Device) ([]plan.Device, error) {
	choices, err := parseChoices(choice)
	if err != nil {
		return nil, err
	}
	return choices[0].cut(host)
}

// cut gives the devices that the choice makes of a whole card or host.
func (c choice) cut(whole plan.Device) ([]plan.Device, error) {
	if c.slices == 0 {
		return []plan.Device{whole}, nil
	}
	size := whole.Usable / int64(c.slices)
	if c.size > size {
		return nil, fault.NeverFits.Errorf("devices: %s is more than the %s that %s has: %d slices can be up to %s each",
			c.text, bytesize.Format(whole.Usable), whole.Name, c.slices, bytesize.Format(size))
	} else if c.size > 0 {
		size = c.size
	}
	devices := slices.Repeat([]plan.Device{whole}, c.slices)
	for i := range devices {
		d := &devices[i]
		d.Name, d.Usable = fmt.Sprintf("%s.%d", whole.Name, i), size
		d.Slice = plan.Slice{Index: i, Count: c.slices, Whole: whole.Usable}
	}
	return devices, nil
}
