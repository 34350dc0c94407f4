package library

import (
	"errors"
	"net/http"

	"github.com/hotseat/hotseat/internal/fault"
	"github.com/hotseat/hotseat/internal/openai"
	"github.com/hotseat/hotseat/internal/plan"
)

// Failure is what an error means to a library's user.
type Failure struct {
	Kind    fault.Kind // Empty for an error of no particular kind, such as a replica's death.
	Message string
	Param   string   // The field at fault in a BadRequest, if there is just one.
	Holders []Holder // What is in the way of a model that is Busy.
}

// Holder is a model, or some other use of memory, that is in the way.
type Holder struct {
	Name  string `json:"name"`
	PID   int    `json:"pid"`
	Bytes int64  `json:"bytes"`
}

// Classify describes an error. A library's user has no flags, so spell writes the options that it mentions.
func Classify(err error, spell func(fault.Mention) string) Failure {
	facts := fault.Of(err)
	f := Failure{Kind: facts.Kind, Message: facts.Spell(spell)}
	if busy, ok := errors.AsType[*plan.BusyError](err); ok {
		for _, h := range busy.Holders {
			f.Holders = append(f.Holders, Holder{Name: h.App, PID: h.PID, Bytes: h.Bytes})
		}
	}
	if refusal := refusalIn(err); refusal != nil {
		f.Kind = fault.BadRequest
		if refusal.Param != nil {
			f.Param = *refusal.Param
		}
	}
	return f
}

// Locate makes the refusal of a request count prompts from the start of its call.
// The request has the prompts from start to end, of the call's total.
func Locate(err error, start, end, total int) error {
	if refusalIn(err) == nil {
		return err
	}
	if i := fault.Of(err).Prompt; i != nil {
		return fault.AtPrompt(start+*i, err)
	}
	if end-start == 1 && total > 1 {
		return fault.AtPrompt(start, err)
	}
	return err
}

// refusalIn gives the error in err's chain that blames the request, or nil.
func refusalIn(err error) *openai.Error {
	if e, ok := errors.AsType[*openai.Error](err); ok && e.Status < http.StatusInternalServerError {
		return e
	}
	return nil
}
