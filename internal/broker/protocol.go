package broker

import (
	"encoding/json"
	"fmt"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/library"
	"github.com/hotseat/hotseat/internal/progress"
)

// protocol changes, here and in python/hotseat/_child.py, whenever one end would misread the other.
const protocol = 3

// call is one line from the owner, who chooses both of its numbers.
type call struct {
	ID     int             `json:"id"`     // Unique on its connection.
	Handle int             `json:"handle"` // The model's.
	Op     string          `json:"op"`     // "cancel" ends the call with this ID. For the others, see broker.run.
	Path   string          `json:"path"`   // The replica's route, for "post", "stream" and "pool".
	Body   json.RawMessage `json:"body"`
	LoRA   *loraRequest    `json:"lora"` // The adapter of a "stream", a "pool" or a "preload".

	// Lists has the fields of a "pool" that its Body lacks. They have an entry for each of any number of inputs.
	Lists map[string][]json.RawMessage `json:"lists"`

	// The rest is for a "stream", and the last two for a "pool" too.
	Prompts []json.RawMessage `json:"prompts"` // Any number, for a completion whose Body has only the parameters.
	Choices int               `json:"choices"` // How many it asks for, over all of its prompts.
	Start   int               `json:"start"`   // The index of its first prompt in the Python call that it is part of.
	Total   int               `json:"total"`   // How many prompts that Python call has.
}

// loraRequest is what matters of Python's LoRARequest.
type loraRequest struct {
	Name  string `json:"name"`
	Path  string `json:"path"`
	Fresh bool   `json:"fresh"` // Its load_inplace.
}

// opening is the body of an "open".
type opening struct {
	Protocol int            `json:"protocol"`
	Model    string         `json:"model"`
	Options  map[string]any `json:"options"`
	Env      []string       `json:"env"`
	Dir      string         `json:"dir"`
}

// reply is one line to the owner. A call gets any number with Data, and then one
// with Done. An Event belongs to no call, and an empty reply is a heartbeat.
type reply struct {
	ID     int             `json:"id,omitempty"`
	Data   any             `json:"data,omitempty"`
	Offset int             `json:"offset,omitempty"` // A chunk's indexes count from this one of the call's Prompts.
	Done   bool            `json:"done,omitempty"`
	Error  *failure        `json:"error,omitempty"`
	Event  *progress.Event `json:"event,omitempty"`
}

// failure is an error in the terms of python/hotseat/errors.py.
type failure struct {
	Class   string           `json:"class"`
	Message string           `json:"message"`
	Param   string           `json:"param,omitempty"`
	Holders []library.Holder `json:"holders,omitempty"`
}

// classify gives the failure of a call, or nil.
func classify(op string, err error) *failure {
	if err == nil {
		return nil
	}
	f := library.Classify(err, asKeyword)
	class := "LoadError"
	switch {
	case f.Kind == fault.Closed:
		class = "ClosedError"
	case f.Kind == fault.NeverFits:
		class = "NeverFitsError"
	case f.Kind == fault.Busy:
		class = "BusyError"
	case f.Kind == fault.BadRequest:
		class = "RequestError"
	case op == "post", op == "stream", op == "pool":
		class = "EngineDeadError"
	case f.Kind == fault.BadOption, f.Kind == fault.BadApp:
		class = "OptionError"
	}
	return &failure{Class: class, Message: f.Message, Param: f.Param, Holders: f.Holders}
}

// asKeyword spells an option as Python's keyword argument.
func asKeyword(option fault.Mention) string {
	if option.IsCommand {
		return "LLM." + option.Key + "()"
	}
	switch option.Value {
	case "":
		return option.Key + "=..."
	case fault.Duration:
		return option.Key + "=SECONDS"
	}
	return fmt.Sprintf("%s=%q", option.Key, option.Value)
}
