package hf

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
)

const generationFile = "generation_config.json"

// readGeneration reads the authors' sampling defaults. Its end ids, if it has
// any, replace those of config.json.
func (o *opener) readGeneration(ctx context.Context) error {
	if err := o.need(ctx, o.model, generationFile); err != nil || !o.model.has(generationFile) {
		return err
	}
	var file struct {
		EOS               json.RawMessage `json:"eos_token_id"`
		Temperature       *float64        `json:"temperature"`
		TopP              *float64        `json:"top_p"`
		TopK              *int            `json:"top_k"`
		MinP              *float64        `json:"min_p"`
		RepetitionPenalty *float64        `json:"repetition_penalty"`
		MaxNewTokens      *int            `json:"max_new_tokens"`
	}
	path := o.model.path(generationFile)
	if err := o.readJSON(path, &file); err != nil {
		return err
	}
	eos, err := endIDs(path, file.EOS, o.manifest.Config.Vocab)
	if len(eos) == 0 {
		eos = o.manifest.Generation.EOS
	}
	o.manifest.Generation = Generation{
		EOS: eos, Temperature: file.Temperature, TopP: file.TopP, TopK: file.TopK, MinP: file.MinP,
		RepetitionPenalty: file.RepetitionPenalty, MaxNewTokens: file.MaxNewTokens,
	}
	return err
}

// configEndIDs reads the end ids of config.json. A multimodal model may have them only in its text_config.
func configEndIDs(path string, config map[string]json.RawMessage, vocab int) ([]int, error) {
	ids, err := endIDs(path, config["eos_token_id"], vocab)
	var text map[string]json.RawMessage
	if err != nil || len(ids) > 0 || json.Unmarshal(config["text_config"], &text) != nil {
		return ids, err
	}
	return endIDs(path, text["eos_token_id"], vocab)
}

// endIDs reads an id or a list of them, and drops any that the model can't produce.
func endIDs(path string, raw json.RawMessage, vocab int) ([]int, error) {
	if raw == nil {
		return nil, nil
	}
	var ids []int
	if json.Unmarshal(raw, &ids) != nil {
		if ids = make([]int, 1); json.Unmarshal(raw, &ids[0]) != nil {
			return nil, fmt.Errorf("%s: eos_token_id is %.60s: expected an id or a list of ids", path, raw)
		}
	}
	return slices.DeleteFunc(ids, func(id int) bool { return id < 0 || id >= vocab }), nil
}
