package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/options"
)

func TestGuests(t *testing.T) {
	card := func(name, node string, holders ...Holder) Device {
		return Device{Name: name, Kind: CUDA, Node: node, Card: name, Usable: 1000, Holders: holders}
	}
	half, display, stranger := Holder{ID: "1", App: "other", Bytes: 500}, Holder{Bytes: 50, Foreign: true}, Holder{App: "a stranger", Bytes: 400, Foreign: true}
	slice := card("a.0", "")
	slice.Slice = Slice{Count: 4, Whole: 4000}
	host := Device{Name: "cpu", Kind: CPU, Usable: 1000, Holders: []Holder{stranger}}

	for name, test := range map[string]struct {
		opts    options.Options
		devices []Device
		want    string
	}{
		"whole by default":     {options.Options{}, []Device{card("a", "", half), card("b", "", display)}, "b=1000 share 0.9"},
		"a share packs":        {options.Options{GPUMemoryUtilization: 0.5}, []Device{card("a", "", half), card("b", "")}, "a=500 share 0.5"},
		"a share of its own":   {options.Options{NumGPUs: 1, GPUMemoryUtilization: 0.7}, []Device{card("a", "")}, "a=1000 share 0.7"},
		"a slice":              {options.Options{}, []Device{slice}, "a.0=1000 share 0.225"},
		"the host, once":       {options.Options{TensorParallelSize: 2}, []Device{host}, "cpu=1000 cpu=0 share 0.6"},
		"one node":             {options.Options{NumGPUs: 2}, []Device{card("a", "x"), card("b", "y"), card("c", "y")}, "b=1000 c=1000 share 0.9"},
		"never two nodes":      {options.Options{NumGPUs: 2}, []Device{card("a", "x"), card("b", "y")}, "never fits: tensor_parallel_size is 2, but a guest engine runs on one machine"},
		"no devices":           {options.Options{}, nil, "never fits"},
		"busy":                 {options.Options{}, []Device{card("a", "", half)}, "busy: the devices are busy: a guest engine"},
		"used without a lease": {options.Options{}, []Device{card("a", "", stranger)}, "by a stranger"},
		"auto":                 {options.Options{TensorParallelSize: options.Auto}, []Device{card("a", "")}, "give a number"},
	} {
		p, err := Guest(test.opts, test.devices)
		got := ""
		if err != nil {
			got = fmt.Sprintf("%s: %v", fault.Of(err).Kind, err)
		} else {
			for _, r := range p.Ranks {
				got += fmt.Sprintf("%s=%d ", r.Device.Name, r.Booked)
			}
			got += fmt.Sprint("share ", p.GuestShare())
		}
		if err == nil && got != test.want || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}
