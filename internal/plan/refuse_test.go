package plan

import (
	"strconv"
	"strings"
	"testing"
)

func TestOfManyHoldersOnlyTheLargestAreNamed(t *testing.T) {
	var e BusyError
	for i := range 300 {
		e.Holders = append(e.Holders, Holder{App: "app" + strconv.Itoa(i), Bytes: 1})
	}
	e.Holders[200].Bytes = 500
	if held := e.Held(); !strings.HasPrefix(held, "500 B by app200, 1 B by app0, ") || !strings.HasSuffix(held, "app6, 292 B by 292 others") {
		t.Errorf("got %s", held)
	}
}
