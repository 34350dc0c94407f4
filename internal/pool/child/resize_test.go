package child

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/replica/wire"
)

// The sizes at which playResize misbehaves.
const (
	tooLarge = 8
	fatal    = 9
)

func playResize(owner *wire.Owner, size int) error {
	switch size {
	case tooLarge:
		return errors.New("out of memory")
	case fatal:
		os.Exit(3)
	}
	owner.ReportDemand(size)
	return nil
}

func TestResize(t *testing.T) {
	c, demands := config("resizes"), make(chan int, 1)
	c.Demand = func(size int) { demands <- size }
	p := ready(t, c)
	if err := p.Resize(tooLarge); err == nil || err.Error() != "the child: out of memory" {
		t.Errorf("a refusal gives %v", err)
	}
	for _, size := range []int{2, 0} {
		if err := p.Resize(size); err != nil {
			t.Fatal(err)
		}
		if got := <-demands; got != size {
			t.Errorf("the demand is %d, want %d", got, size)
		}
	}
	if err := p.Resize(fatal); err == nil || !strings.Contains(err.Error(), "status 3") {
		t.Errorf("a child that exits gives %v", err)
	}
}
