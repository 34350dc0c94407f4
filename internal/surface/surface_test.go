package surface

import (
	"slices"
	"testing"
)

func TestANameMayBeAddedButNotRemovedOrChanged(t *testing.T) {
	released := []string{"kept: int", "removed", "retyped: int", "was null", "prefix"}
	present := []string{"added", "kept: int", "retyped: int64", "was null: string", "prefix_of_another"}
	if got, want := missing(released, present), []string{"removed", "retyped: int", "prefix"}; !slices.Equal(got, want) {
		t.Errorf("missing are %q, want %q", got, want)
	}
}
