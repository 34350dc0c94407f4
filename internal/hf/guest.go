package hf

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/hotseat/hotseat/internal/hf/arch"
)

// adviseGuest ends the refusal of a sound model with the command that serves it through vLLM.
func adviseGuest(source Source, err error) error {
	if !errors.As(err, new(arch.Unsupported)) {
		return err
	}
	flags := []string{"--engine", "vllm"}
	if source.Revision != "" {
		flags = append(flags, "--revision", source.Revision)
	}
	return fmt.Errorf("%w%s", err, guestAdvice(source.Model, flags...))
}

// guestAdvice puts its command last, so that the rest of the line can be pasted into a shell.
func guestAdvice(model string, flags ...string) string {
	if strings.HasPrefix(model, "-") { // Only a folder has such a name, which would be read as a flag.
		model = "./" + model
	}
	return ". A guest engine may serve it (see docs/guests.md): " + shellLine(append([]string{"hotseat", "serve", model}, flags...))
}

// shellLine writes words so that a POSIX shell reads them back as they are.
func shellLine(words []string) string {
	plain, quoted := regexp.MustCompile(`^[\w@%+:,./-][\w@%+:,./=-]*$`), make([]string, len(words))
	for i, word := range words {
		if quoted[i] = word; !plain.MatchString(word) {
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}
