package broker

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/fleet"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/plan"
	"github.com/hotseat/hotseat/internal/progress"
)

// protocol changes, here and in python/hotseat/_child.py, whenever one end would misread the other.
const protocol = 1

// call is one line from the owner, who chooses both of its numbers.
type call struct {
	ID     int             `json:"id"`     // Unique on its connection.
	Handle int             `json:"handle"` // The model's.
	Op     string          `json:"op"`     // "cancel" ends the call with this ID. For the others, see broker.run.
	Path   string          `json:"path"`   // The replica's route, for "post" and "stream".
	Body   json.RawMessage `json:"body"`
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
	ID    int             `json:"id,omitempty"`
	Data  any             `json:"data,omitempty"`
	Done  bool            `json:"done,omitempty"`
	Error *failure        `json:"error,omitempty"`
	Event *progress.Event `json:"event,omitempty"`
}

// failure is an error in the terms of python/hotseat/errors.py.
type failure struct {
	Class   string   `json:"class"`
	Message string   `json:"message"`
	Param   *string  `json:"param,omitempty"`
	Holders []holder `json:"holders,omitempty"`
}

type holder struct {
	Name  string `json:"name"`
	PID   int    `json:"pid"`
	Bytes int64  `json:"bytes"`
}

var errClosed = errors.New("the model is closed")

// optionError is an option that is unknown, unsupported or out of range.
type optionError struct{ error }

// classify gives the failure of a call, or nil.
func classify(op string, err error) *failure {
	if err == nil {
		return nil
	}
	f := &failure{Class: "LoadError", Message: fault.Of(err).Spell(asKeyword)}
	_, badOption := errors.AsType[optionError](err)
	busy, _ := errors.AsType[*plan.BusyError](err)
	refusal, _ := errors.AsType[*openai.Error](err)
	switch {
	case errors.Is(err, errClosed):
		f.Class = "ClosedError"
	case badOption, errors.Is(err, fleet.ErrInvalid):
		f.Class = "OptionError"
	case errors.Is(err, fault.NeverFits):
		f.Class = "NeverFitsError"
	case busy != nil:
		f.Class = "BusyError"
		for _, h := range busy.Holders {
			f.Holders = append(f.Holders, holder{h.App, h.PID, h.Bytes})
		}
	case refusal != nil && refusal.Status < http.StatusInternalServerError:
		f.Class, f.Param = "RequestError", refusal.Param
	case op == "post", op == "stream":
		f.Class = "EngineDeadError"
	case errors.Is(err, fault.BadOption):
		f.Class = "OptionError"
	}
	return f
}

// asKeyword spells an option as Python's keyword argument.
func asKeyword(option fault.Mention) string {
	key, value := option.Key, option.Value
	if option.IsCommand {
		return "LLM." + key + "()"
	}
	switch value {
	case "":
		return key + "=..."
	case fault.Duration:
		return key + "=SECONDS"
	}
	return fmt.Sprintf("%s=%q", key, value)
}
