package nvidia

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hotseat/hotseat/internal/environ"
)

// Survey lists this machine's cards and libraries. It may initialize the driver,
// which can't be undone and reads CUDA_VISIBLE_DEVICES only once, so it belongs
// in a short-lived process whose environment is env.
func Survey(env environ.Env) Inventory {
	driver, err := OpenDriver()
	if err != nil {
		return Inventory{Problem: err.Error()}
	}
	monitor := openMonitor()
	inventory := Inventory{
		Driver: fmt.Sprintf("%s (CUDA %s)", monitor.driverVersion(), versionText(driver.Version)),
		Cards:  plainlyVisible(monitor.wholeCards(), env),
	}
	if inventory.Cards == nil {
		var gpus []GPU
		if gpus, err = driver.GPUs(); err != nil {
			inventory.Problem = err.Error()
			return inventory
		}
		for _, gpu := range gpus {
			inventory.Cards = append(inventory.Cards, monitor.card(gpu))
		}
	}
	if len(inventory.Cards) > 0 {
		var archs []int
		for _, card := range inventory.Cards {
			archs = append(archs, card.Arch)
		}
		found := Find(env, driver.Version, archs)
		inventory.Libraries = []Library{found.NVRTC, found.CuBLAS, found.NCCL}
		if err := found.Check(); err != nil {
			inventory.Problem = err.Error()
		}
	}
	return inventory
}

// plainlyVisible picks the cards that the driver would list, where that is
// beyond doubt, since asking it takes a fifth of the time to start a model. The
// driver puts faster cards first, so it agrees with the bus only on equal ones.
// In every other case the result is nil.
func plainlyVisible(all []Card, env environ.Env) (visible []Card) {
	if slices.ContainsFunc(all, func(c Card) bool { return c.Name != all[0].Name }) || len(all) == 0 {
		return nil
	}
	list, set := env.Lookup("CUDA_VISIBLE_DEVICES")
	if !set {
		return all
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(all, func(c Card) bool { return c.UUID == name })
		if n, err := strconv.ParseUint(name, 10, 8); err == nil && int(n) < len(all) {
			i = int(n)
		}
		if i < 0 || slices.Contains(visible, all[i]) {
			return nil
		}
		visible = append(visible, all[i])
	}
	return visible
}

func tooOld(name string, arch int) string {
	if arch >= oldestArch {
		return ""
	}
	return fmt.Sprintf("the %s has compute capability %s, and hotseat needs 8.0 (Ampere) or newer", name, archText(arch))
}
