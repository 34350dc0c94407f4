package plan

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/hotseat/hotseat/internal/bytesize"
	"github.com/hotseat/hotseat/internal/options"
)

func TestASharedPlanStartsInItsRoomAndCanOutgrowIt(t *testing.T) {
	const GiB = bytesize.GiB
	for _, model := range []string{"8B", "mixed", "all-delta"} {
		card, opts := Device{Name: "cuda:0", Kind: CUDA, Usable: 79 * GiB}, options.Options{MaxModelLen: 8192}
		least, err := MakeWithin(models[model], opts, []Device{card}, 0)
		if err != nil {
			t.Fatal(err)
		}
		for _, spare := range []int64{0, GiB / 4, GiB, 10 * GiB} {
			room := least.Ranks[0].Booked + spare
			crowded := card
			crowded.Holders = []Holder{{App: "other", Bytes: card.Usable - room}}
			beside, errBeside := MakeShared(models[model], opts, []Device{crowded}, math.MaxInt64)
			limited, errLimited := MakeShared(models[model], opts, []Device{card}, room)
			if errBeside != nil || errLimited != nil {
				t.Fatal(errBeside, errLimited)
			}
			for _, p := range []Plan{beside, limited} {
				now, most := p.Ranks[0].Booked, p.Resized(p.LargestSize()).Ranks[0].Booked
				if p.Size < LeastSize || now > room || most > card.Usable*9/10 || model == "8B" && spare == 10*GiB && most < 70*GiB {
					t.Errorf("%s, in %d bytes, starts at size %d with %d and can grow to %d", model, room, p.Size, now, most)
				}
				if notes := strings.Join(p.Notes, "\n"); most > room && strings.Contains(notes, "it would hold") {
					t.Errorf("%s can outgrow %d bytes, but its notes are %q", model, room, notes)
				}
			}
		}
	}
}

func TestAStatedShareIsPlannedAsItAlwaysIs(t *testing.T) {
	cards := []Device{{Name: "cuda:0", Kind: CUDA, Usable: 79 * bytesize.GiB}}
	for _, opts := range []options.Options{{NumGPUs: 1}, {NumGPUs: 0.5}, {GPUMemoryUtilization: 0.5}} {
		want, _ := Make(models["8B"], opts, cards)
		if got, err := MakeShared(models["8B"], opts, cards, math.MaxInt64); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("with %+v, the plan is %+v, %v; want %+v", opts, got, err, want)
		}
	}
}
