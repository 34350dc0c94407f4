package ledger

import (
	"maps"
	"testing"
)

func TestHistogramsWithOtherBoundsAddUp(t *testing.T) {
	// The first saw 1, 8 and 50. The second saw 3 and 90.
	got := addBuckets(map[float64]uint64{1: 1, 10: 2, 100: 3}, map[float64]uint64{5: 1, 100: 2})
	if want := (map[float64]uint64{1: 1, 5: 2, 10: 3, 100: 5}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
