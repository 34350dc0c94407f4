package options

import "strings"

// ShortFlags gives the name of each of vLLM's short flags.
var ShortFlags = map[string]string{
	"-tp": "tensor-parallel-size", "-pp": "pipeline-parallel-size", "-dp": "data-parallel-size", "-ep": "enable-expert-parallel",
	"-dcp": "decode-context-parallel-size", "-pcp": "prefill-context-parallel-size", "-n": "nnodes", "-r": "node-rank",
	"-dpn": "data-parallel-rank", "-dpr": "data-parallel-start-rank", "-dpl": "data-parallel-size-local",
	"-dpa": "data-parallel-address", "-dpp": "data-parallel-rpc-port", "-dpb": "data-parallel-backend",
	"-dph": "data-parallel-hybrid-lb", "-dpe": "data-parallel-external-lb", "-dpm": "data-parallel-multi-port-external-lb",
	"-cc": "compilation-config", "-sc": "speculative-config", "-ac": "attention-config", "-dc": "diffusion-config",
	"-q": "quantization", "-O": "optimization-level", "-asc": "api-server-count",
}

// Description is what another language's argument parser needs to know of a key.
type Description struct {
	Name  string `json:"name"`
	Kind  string `json:"kind"`
	Help  string `json:"help"`
	Short string `json:"short"`
}

// Describe lists every key.
func Describe() (all []Description) {
	shortOf := map[string]string{}
	for short, flag := range ShortFlags {
		shortOf[strings.ReplaceAll(flag, "-", "_")] = short
	}
	for _, k := range keys() {
		all = append(all, Description{k.name, string(k.kind), k.help, shortOf[k.name]})
	}
	return all
}
