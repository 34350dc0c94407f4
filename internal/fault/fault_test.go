package fault

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"testing"
)

func bracket(m Mention) string { return "<" + m.Key + "=" + m.Value + ">" }

// sent gives err as another process would get it.
func sent(t *testing.T, err error) error {
	t.Helper()
	data, _ := json.Marshal(Of(err))
	received := new(Error)
	if err := json.Unmarshal(data, received); err != nil {
		t.Fatal(err)
	}
	return received
}

func TestFactsSurviveWrappingAndJSON(t *testing.T) {
	stalled := Errorf("no progress (%s)", Option("step_timeout"))
	for _, c := range []struct {
		err            error
		flags, spelled string
		kind           Kind
		option         string
	}{
		{err: io.EOF, flags: "EOF", spelled: "EOF"},
		{
			err:   NeverFits.Errorf("choose one with %s, or add %s", Option("dtype"), Setting("devices", "cpu")),
			flags: "choose one with --dtype, or add --devices cpu", spelled: "choose one with <dtype=>, or add <devices=cpu>", kind: NeverFits,
		},
		{
			err:   OptionErrorf("tokenizer", "%s is empty: see %s. Docker has --gpus all", "models--tokenizer", Option("tokenizer")),
			flags: "models--tokenizer is empty: see --tokenizer. Docker has --gpus all", kind: BadOption, option: "tokenizer",
			spelled: "models--tokenizer is empty: see <tokenizer=>. Docker has --gpus all",
		},
		{
			err:   Errorf("%s: %w; then %v", Option("wait"), BadModel.Mark(stalled), Errorf("use %s", Option("seed"))),
			flags: "--wait: no progress (--step-timeout); then use --seed", kind: BadModel,
			spelled: "<wait=>: no progress (<step_timeout=>); then use <seed=>",
		},
		{
			err:   errors.Join(fmt.Errorf("%w: twice", BadApp), stalled),
			flags: "invalid app: twice\nno progress (--step-timeout)", spelled: "invalid app: twice\nno progress (<step_timeout=>)", kind: BadApp,
		},
	} {
		wrapped := fmt.Errorf("opening é: %w", c.err)
		for _, err := range []error{wrapped, sent(t, wrapped), fmt.Errorf("opening é: %w", sent(t, c.err))} {
			e := Of(err)
			if err.Error() != "opening é: "+c.flags || e.Spell(bracket) != "opening é: "+c.spelled {
				t.Errorf("got %q and %q, want %q and %q", err, e.Spell(bracket), c.flags, c.spelled)
			}
			if e.Kind != c.kind || e.Option != c.option || c.kind != "" && !errors.Is(err, c.kind) || errors.Is(err, Busy) {
				t.Errorf("%q has the kind %q and the option %q, want %q and %q", err, e.Kind, e.Option, c.kind, c.option)
			}
		}
	}
}

func TestAPromptIsCountedAnew(t *testing.T) {
	inRequest := sent(t, AtPrompt(2, BadRequest.Errorf("too long for %s", Option("max_model_len"))))
	inCall := Of(AtPrompt(100+*Of(inRequest).Prompt, fmt.Errorf("refused: %w", inRequest)))
	if got, want := inCall.Spell(bracket), "prompt[102]: refused: too long for <max_model_len=>"; got != want || inCall.Kind != BadRequest {
		t.Errorf("got %q of kind %q, want %q", got, inCall.Kind, want)
	}
}

func TestTheCauseStaysInTheChain(t *testing.T) {
	if err := BadModel.Mark(Errorf("reading: %w", io.EOF)); !errors.Is(err, io.EOF) {
		t.Errorf("%v has lost its cause", err)
	}
	if err := BadModel.Mark(nil); err != nil {
		t.Errorf("nil became %v", err)
	}
}

func TestAMessageThatIsNotUTF8KeepsItsText(t *testing.T) {
	got := Of(sent(t, Errorf("%s: use %s", "\xff", Option("tokenizer")))).Spell(bracket)
	if want := "\ufffd: use --tokenizer"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
