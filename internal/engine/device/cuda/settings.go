package cuda

import (
	"fmt"
	"strconv"

	"github.com/hotseat/hotseat/internal/environ"
	"github.com/hotseat/hotseat/internal/nvidia"
)

// The values of HOTSEAT_CUDA_COLLECTIVE.
const (
	throughHost = "host" // Every rank gets a context, even slices of one card.
	throughNCCL = "nccl" // Even for one card, and with no falling back.
)

// settings is what the environment can change. All but cacheDir exist to work
// around a machine's faults, or to run on one card what only others would reach.
type settings struct {
	cacheDir   string // Empty if there is nowhere to cache kernels.
	collective string
	arch       int  // Run the kernels of this older compute capability.
	guard      bool // Allocate each thing by itself, so that compute-sanitizer sees overruns.
}

func readSettings(env environ.Env) (s settings, err error) {
	s.cacheDir = nvidia.CacheDir(env)
	s.collective = env.Get("HOTSEAT_CUDA_COLLECTIVE")
	if s.collective != "" && s.collective != throughHost && s.collective != throughNCCL {
		return s, fmt.Errorf("HOTSEAT_CUDA_COLLECTIVE is %q: use %s or %s", s.collective, throughHost, throughNCCL)
	}
	if arch := env.Get("HOTSEAT_CUDA_ARCH"); arch != "" {
		if s.arch, err = strconv.Atoi(arch); err != nil || s.arch < 80 {
			return s, fmt.Errorf("HOTSEAT_CUDA_ARCH is %q: use a compute capability of 80 or more, such as 86 for 8.6", arch)
		}
	}
	s.guard = env.Get("HOTSEAT_CUDA_GUARD") == "1"
	return s, nil
}
