package options

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hotseat/hotseat/internal/fault"
)

// The limits on adapters.
const (
	MaxAdapters     = 1024 // Names of one model's adapters.
	maxAdapterName  = 512  // Bytes.
	maxAdapterPath  = 4096 // Bytes.
	maxAdapterSlots = 256
	maxAdapterRank  = 512
)

// defaultAdapterRank is vLLM's default for max_lora_rank.
const defaultAdapterRank = 16

// LoRAModule is a LoRA adapter under the name that requests use for it.
type LoRAModule struct {
	Name   string
	Path   string // A folder or a Hub id.
	Parent string // Which of the model's names /v1/models gives as its parent. The default is the first.
}

// Validate refuses a name or a path that no adapter can have.
func (m LoRAModule) Validate() error {
	switch {
	case m.Name == "" || m.Path == "":
		return errors.New("an adapter needs a name and a path")
	case len(m.Name) > maxAdapterName:
		return fmt.Errorf("the adapter's name %.40q has %d bytes, and the limit is %d", m.Name, len(m.Name), maxAdapterName)
	case !utf8.ValidString(m.Name) || strings.ContainsFunc(m.Name, unicode.IsControl):
		return fmt.Errorf("the adapter's name %.40q must be printable text", m.Name)
	case len(m.Path) > maxAdapterPath:
		return fmt.Errorf("the path of adapter %s has %d bytes, and the limit is %d", m.Name, len(m.Path), maxAdapterPath)
	case strings.Contains(m.Path, "://"):
		return fmt.Errorf("adapter %s is at %.100s, but buckets and URLs aren't supported: copy it to a folder and name that", m.Name, m.Path)
	}
	return nil
}

// LoRALimits gives how many adapters a step can hold, and the largest rank of one. Both are 0 without LoRA.
func (o Options) LoRALimits() (slots, rank int) {
	if !o.EnableLoRA && len(o.LoRAModules) == 0 && o.LoRAFolder == "" {
		return 0, 0
	}
	return cmp.Or(o.MaxLoRAs, 1), cmp.Or(o.MaxLoRARank, defaultAdapterRank)
}

// FitAdapters gives options under which so many adapters of up to this rank run together. What the user has stated stays.
func (o Options) FitAdapters(count, rank int) Options {
	const mostByDefault = 8 // Each slot costs memory that the KV cache could use.
	o.EnableLoRA, o.MaxLoRAs = true, cmp.Or(o.MaxLoRAs, min(max(count, 1), mostByDefault))
	o.MaxLoRARank = cmp.Or(o.MaxLoRARank, min(max(rank, defaultAdapterRank), maxAdapterRank))
	return o
}

func (o Options) checkLoRA() error {
	faults := []error{
		within("max_loras", o.MaxLoRAs, 0, maxAdapterSlots, fmt.Sprint("1 to ", maxAdapterSlots)),
		within("max_lora_rank", o.MaxLoRARank, 0, maxAdapterRank, fmt.Sprint("1 to ", maxAdapterRank)),
	}
	if len(o.LoRAModules) > MaxAdapters {
		return fault.OptionErrorf("lora_modules", "lora_modules has %d adapters, and the limit is %d", len(o.LoRAModules), MaxAdapters)
	}
	seen := map[string]bool{}
	for _, m := range o.LoRAModules {
		if err := m.Validate(); err != nil {
			faults = append(faults, fault.OptionErrorf("lora_modules", "lora_modules: %w", err))
		} else if seen[m.Name] {
			faults = append(faults, fault.OptionErrorf("lora_modules", "lora_modules has two adapters named %s: give each its own name", m.Name))
		}
		seen[m.Name] = true
	}
	return errors.Join(faults...)
}

// addLoRAModules adds adapters to those of earlier flags.
func addLoRAModules(o *Options, value any) error {
	modules, err := readLoRAModules(value)
	o.LoRAModules = slices.Concat(o.LoRAModules, modules) // Copies of the options must not share what is added.
	return err
}

// readLoRAModules reads NAME=PATH, an object with a name and a path, a list of either, or the JSON of an object or a list.
func readLoRAModules(value any) (modules []LoRAModule, _ error) {
	if text, ok := value.(string); ok {
		text = strings.TrimSpace(text)
		switch name, path, isPair := strings.Cut(text, "="); {
		case slices.Contains(absent, strings.ToLower(text)):
			return nil, nil
		case text[0] != '{' && text[0] != '[' && isPair:
			return []LoRAModule{{Name: strings.TrimSpace(name), Path: strings.TrimSpace(path)}}, nil
		}
	}
	var items []any
	if !decodeJSON(asJSON(value), &items) {
		module, err := readLoRAModule(value)
		if err != nil {
			return nil, err
		}
		return []LoRAModule{module}, nil
	}
	for _, item := range items {
		more, err := readLoRAModules(item)
		if err != nil {
			return nil, err
		}
		modules = append(modules, more...)
	}
	return modules, nil
}

func readLoRAModule(value any) (m LoRAModule, _ error) {
	fields, err := readObject(value)
	if err != nil {
		return m, fmt.Errorf(`%.60s is not NAME=PATH, or JSON such as {"name": "sql", "path": "./sql"}`, fmt.Sprint(value))
	}
	places := map[string]*string{"name": &m.Name, "path": &m.Path, "base_model_name": &m.Parent, "is_3d_lora_weight": new(string)}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		switch {
		case places[key] == nil:
			return m, fmt.Errorf("an adapter has no key %.40q: its keys are name, path and base_model_name", key)
		case fields[key] != nil:
			if *places[key], err = readString(fields[key]); err != nil {
				return m, fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	return m, nil
}
