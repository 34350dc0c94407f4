package options

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// This file reads the options of which vLLM has more values or spellings than hotseat has settings.

// readMethod reads a method of quantization. Scripts spell out its absence as None.
func readMethod(value any) (string, error) {
	method, err := readString(value)
	if strings.EqualFold(method, "none") {
		method = ""
	}
	return method, err
}

func useRay(o *Options, value any) error {
	on, err := readBool(value)
	if on {
		o.DistributedExecutorBackend = "ray"
	}
	return err
}

// useDevice reads vLLM's older option, which names only a kind of device.
func useDevice(o *Options, value any) error {
	kind, err := readString(value)
	switch {
	case err != nil || kind == "auto":
		return err
	case kind != "cpu" && kind != "cuda":
		return fmt.Errorf("%.30q is not supported: use auto, cuda or cpu, or name particular ones with devices", kind)
	}
	o.UseDevice(kind)
	return nil
}

// UseDevice runs the model on cpu or cuda. Devices of that kind that are already chosen stay.
func (o *Options) UseDevice(kind string) {
	if !strings.HasPrefix(o.Devices, kind) {
		o.Devices = kind
	}
}

func useReplicaBackend(o *Options, value any) error {
	switch backend, err := readString(value); {
	case err != nil:
		return err
	case backend == "mp":
		return noEffect("")
	case backend != "ray":
		return fmt.Errorf("%.30q is not supported: use mp or ray", backend)
	}
	return useRay(o, true)
}

// otherLoaders are vLLM's load formats that give the same weights as auto does, by another route.
var otherLoaders = []string{"hf", "fastsafetensors", "instanttensor", "runai_streamer", "npcache", "ipc_cache", "modelexpress", "mistral"}

func setLoadFormat(o *Options, value any) (err error) {
	if o.LoadFormat, err = readString(value); slices.Contains(otherLoaders, o.LoadFormat) {
		o.LoadFormat = "auto"
		return noEffect("")
	}
	return err
}

// maxLogprobs is the API's limit. The engine imports this package, which therefore can't import the API's.
const maxLogprobs = 20

// checkMaxLogprobs accepts any limit that is no higher than the API's own.
func checkMaxLogprobs(_ *Options, value any) error {
	switch n, err := readInt(value); {
	case err != nil:
		return err
	case n < 0 || n > maxLogprobs:
		return fmt.Errorf("%d is not supported: remove it, and ask for at most %d", n, maxLogprobs)
	}
	return noEffect("")
}

func setReasoningConfig(o *Options, value any) error {
	return eachSetting(value, func(name string, value any) (err error) {
		switch {
		case name == "reasoning_parser":
			o.ReasoningParser, err = readString(value)
		case name == "reasoning_start_str" && value == "<think>", name == "reasoning_end_str" && value == "</think>":
			err = noEffect("") // The format has its own markers.
		default:
			err = errors.New("it is not supported: remove it, and name the format in reasoning_parser")
		}
		return err
	})
}
