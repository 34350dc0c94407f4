package openai

import (
	"bytes"
	"encoding/json"
	"reflect"
)

// IDs is a list of token ids. In a plain []int, the null that a tokenizer gives
// for a token that it lacks would pass for token 0.
type IDs []int

// UnmarshalJSON reads a list of integers.
func (t *IDs) UnmarshalJSON(data []byte) error {
	if ids, _ := cutIDs(data); ids != nil {
		*t = ids
		return nil
	}
	if err := json.Unmarshal(data, (*[]int)(t)); err != nil || isNull(data) || !bytes.Contains(data, []byte("null")) {
		return err
	}
	return &json.UnmarshalTypeError{Value: "null", Type: reflect.TypeFor[int]()}
}

// cutIDs reads the list of plain ids that valid JSON begins with, or gives nil if
// it begins with anything else. One request may hold millions, and the device
// waits while they are read, which takes encoding/json several times as long.
func cutIDs(data []byte) (ids []int, rest []byte) {
	const longest = 9 // Digits, so that none overflows.
	list, rest, _ := bytes.Cut(data, []byte("]"))
	if !bytes.HasPrefix(list, []byte("[")) {
		return nil, nil
	}
	ids = make([]int, 0, bytes.Count(list, []byte(","))+1)
	id, digits := 0, 0
	for _, c := range list[1:] {
		switch {
		case '0' <= c && c <= '9' && digits < longest:
			id, digits = 10*id+int(c-'0'), digits+1
		case c == ',':
			ids, id, digits = append(ids, id), 0, 0
		case c > ' ':
			return nil, nil
		}
	}
	if digits > 0 {
		ids = append(ids, id)
	}
	return ids, rest
}

// promptsOfIDs reads a valid JSON list whose elements are all lists of plain ids, or gives nil.
func promptsOfIDs(data []byte) (prompts Prompts) {
	for len(data) > 1 { // It begins with the list's bracket, or with a comma.
		ids, rest := cutIDs(bytes.TrimSpace(data[1:]))
		if ids == nil {
			return nil
		}
		prompts, data = append(prompts, Prompt{IDs: ids}), bytes.TrimSpace(rest)
	}
	return prompts
}
