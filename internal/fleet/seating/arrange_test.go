package seating

import (
	"fmt"
	"testing"

	"github.com/hotseat/hotseat/internal/plan"
)

// countedToy adds up the work that it is asked for: one for each plan, and one for each holder that the plan must look at.
type countedToy struct {
	toy
	work *int
}

func (m *countedToy) Plan(devices []plan.Device, limit int64) (plan.Plan, error) {
	*m.work++
	for _, d := range devices {
		*m.work += len(d.Holders)
	}
	return m.toy.Plan(devices, limit)
}

func TestArrangingTakesLinearWork(t *testing.T) {
	const size = 1_000_000
	for name, app := range map[string]func(i int) (least int64, pinned bool){
		"all fit together":   func(int) (int64, bool) { return 100, false },
		"all are pinned":     func(int) (int64, bool) { return 100, true },
		"one fits a device":  func(int) (int64, bool) { return size * 3 / 5, false },
		"five fit a device":  func(int) (int64, bool) { return size / 5, false },
		"forty fit a device": func(int) (int64, bool) { return size / 40, false },
		"each has its size":  func(i int) (int64, bool) { return int64(1 + i*7919%size), false },
		"large and small":    func(i int) (int64, bool) { return []int64{size * 3 / 5, 100, 100}[i%3], i%3 == 2 },
	} {
		workFor := func(apps int) (work int) {
			s := New(Config{Owner: "us"})
			s.Surveyed("here", epoch, []plan.Device{{Name: "d0", Usable: size}, {Name: "d1", Usable: size}}, nil)
			specs := make([]AppSpec, apps)
			for i := range specs {
				least, pinned := app(i)
				specs[i] = AppSpec{fmt.Sprint(i), Spec{Model: &countedToy{toy{ranks: 1, least: least, most: size}, &work}, Initial: 1, Max: 1}}
				if pinned {
					specs[i].Spec.Min = 1
				}
			}
			if _, err := s.Arrange(specs, nil); err != nil {
				t.Fatal(err)
			}
			return work
		}
		if few, many := workFor(100), workFor(1000); many > 20*few {
			t.Errorf("%s: the work is %d for 100 apps, and %d for 1,000", name, few, many)
		}
	}
}
