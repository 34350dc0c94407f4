package options

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// readChoice reads a name, and gives "" for those that leave the choice to the model.
func readChoice(value any) (string, error) {
	name, err := readString(value)
	if name == "auto" || name == "none" {
		name = ""
	}
	return name, err
}

// setTask reads the option that runner and convert have replaced in vLLM.
func setTask(o *Options, value any) error {
	task, err := readChoice(value)
	switch task {
	case "":
	case "generate":
		o.Runner = task
	case "embed", "embedding":
		o.Convert = "embed"
	case "classify":
		o.Convert = task
	case "score": // An embedding model scores too.
		o.Runner = "pooling"
	default:
		return fmt.Errorf("%.40s is not supported: use generate, embed, classify or score", task)
	}
	return err
}

func setPoolerConfig(o *Options, value any) error {
	c := &o.PoolerConfig
	return eachSetting(value, func(name string, value any) (err error) {
		switch name {
		case "pooling_type", "seq_pooling_type":
			c.Kind = arch.PoolingKind(strings.ToUpper(fmt.Sprint(value)))
			if c.Kind != arch.FirstToken && c.Kind != arch.LastToken && c.Kind != arch.MeanTokens {
				return fmt.Errorf("%.40s is not supported: use CLS, LAST or MEAN", c.Kind)
			}
		case "use_activation", "normalize", "activation", "softmax": // The last three are its earlier names.
			c.UseActivation, err = readBool(value)
			c.SkipActivation = !c.UseActivation
		case "dimensions":
			c.Dimensions, err = readCount(value)
		case "task":
			err = setTask(o, value)
		case "enable_flash_late_interaction":
			err = noEffect("")
		default:
			if value != false {
				err = errors.New("it is not supported: pooling_type, use_activation, dimensions and task are")
			}
		}
		return err
	})
}
