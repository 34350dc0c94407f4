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

// deviceItem is one item of a list of devices, such as cuda:1 or cpu/8@256MiB.
type deviceItem struct {
	text   string
	kind   plan.Kind
	index  int   // The card's number among the visible cards.
	slices int   // How many slices to cut, or 0 for the whole device.
	size   int64 // The bytes of each slice, or 0 for equal parts.
}

// parseDeviceList reads a list of devices. Its callers deal with auto and a bare cuda, which aren't lists.
func parseDeviceList(list string) ([]deviceItem, error) {
	var items []deviceItem
	for item := range strings.SplitSeq(list, ",") {
		c, ok := parseDeviceItem(strings.TrimSpace(item))
		switch {
		case !ok:
			return nil, fault.OptionErrorf("devices", "devices: can't read %q: use auto, cpu, cuda, a list such as cuda:0,cuda:2, "+
				"or 1 to %d slices such as cuda:0/2 or cpu/8@256MiB", item, maxSlices)
		case len(items) > 0 && c.kind != items[0].kind:
			return nil, fault.OptionErrorf("devices", "devices: %q mixes the CPU and GPUs: a model runs on one kind", list)
		case slices.ContainsFunc(items, func(other deviceItem) bool { return other.index == c.index }):
			return nil, fault.OptionErrorf("devices", "devices: %q names a device twice: to put two ranks on one, slice it, as in cuda:0/2", list)
		}
		items = append(items, c)
	}
	return items, nil
}

func parseDeviceItem(text string) (c deviceItem, ok bool) {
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

// Cut gives the devices that a list item such as cpu or cpu/4@1GiB makes of a host.
func Cut(item string, host plan.Device) ([]plan.Device, error) {
	items, err := parseDeviceList(item)
	if err != nil {
		return nil, err
	}
	return items[0].cut(host)
}

// cut gives the devices that the item makes of a whole card or host.
func (c deviceItem) cut(whole plan.Device) ([]plan.Device, error) {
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
