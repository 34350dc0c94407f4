package guest

import (
	"context"
	"math"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hotseat/hotseat/internal/options"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/replica/wire"
	"github.com/hotseat/hotseat/internal/stall"
)

// fillPlaceholders gives a command with its placeholders filled in.
func fillPlaceholders(command []string, port int, p plan.Plan) (filled []string) {
	values := strings.NewReplacer(
		options.PortPlaceholder, strconv.Itoa(port),
		options.RanksPlaceholder, strconv.Itoa(len(p.Ranks)),
		options.SharePlaceholder, strconv.FormatFloat(math.Round(p.GuestShare()*1e4)/1e4, 'f', -1, 64),
	)
	for _, word := range command {
		filled = append(filled, values.Replace(word))
	}
	return filled
}

// environment gives the guest's variables. Any user can reach its port, so the servers that
// read a key from a variable get one that only this replica knows.
func environment(model *wire.Model, key string) []string {
	env, guest, granted := os.Environ(), model.Options.Guest, os.Getenv(visibleDevices)
	if model.Gang != nil {
		env = append(env, model.Gang.Vars...)
	}
	env = append(env, guest.Vars...)
	env = append(env, visibleDevices+"="+granted, "VLLM_API_KEY="+key, "LLAMA_API_KEY="+key, "PYTHONUNBUFFERED=1")
	if strings.Contains(strings.Join(guest.Command, " "), "vllm") {
		env = append(env, cardsByIndex(granted)...)
	}
	return env
}

const (
	visibleDevices = "CUDA_VISIBLE_DEVICES"
	listingTimeout = 30 * time.Second
)

// cardsByIndex gives settings that name the same cards by number, since most releases
// of vLLM fail on a UUID. If any card has no number, as a MIG instance hasn't, there are none.
func cardsByIndex(visible string) []string {
	if !strings.HasPrefix(visible, "GPU-") {
		return nil
	}
	ctx, cancel := stall.WithTimeout(context.Background(), listingTimeout)
	defer cancel()
	listing, err := exec.CommandContext(ctx, "nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader").Output()
	if err != nil {
		return nil
	}
	all, cards := strings.Fields(string(listing)), strings.Split(visible, ",")
	for i, card := range cards {
		number := slices.Index(all, card)
		if number < 0 {
			return nil
		}
		cards[i] = strconv.Itoa(number)
	}
	return []string{visibleDevices + "=" + strings.Join(cards, ","), "CUDA_DEVICE_ORDER=PCI_BUS_ID"} // nvidia-smi numbers cards in this order.
}
