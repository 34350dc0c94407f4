package openai

import "net/url"

const (
	// AdapterHeader tells a replica which LoRA adapter answers a request, as an AdapterRef. Only the model's
	// owner sets it. The owner holds the adapters' names, so a new replica needs to be told nothing.
	AdapterHeader = "Hotseat-Adapter"
	// PreloadRoute has a replica load the adapter of that header, and so check its values.
	PreloadRoute = "/preload_adapter"
)

// These are vLLM's routes that give an adapter a name, and take it away.
const (
	LoadAdapterRoute   = "/v1/load_lora_adapter"
	UnloadAdapterRoute = "/v1/unload_lora_adapter"
)

// AdapterRef is one version of an adapter.
type AdapterRef struct {
	Name        string // What replies call the model.
	Path        string // An absolute folder, or a Hub id.
	Commit      string // For a Hub id.
	Token       string // For a Hub id.
	Fingerprint string // Of the files that the owner opened.
}

// Header gives the value of an AdapterHeader.
func (a AdapterRef) Header() string {
	return url.Values{"name": {a.Name}, "path": {a.Path}, "commit": {a.Commit}, "token": {a.Token}, "fingerprint": {a.Fingerprint}}.Encode()
}

// ParseAdapterRef reads the value of an AdapterHeader.
func ParseAdapterRef(header string) (AdapterRef, error) {
	v, err := url.ParseQuery(header)
	return AdapterRef{Name: v.Get("name"), Path: v.Get("path"), Commit: v.Get("commit"), Token: v.Get("token"), Fingerprint: v.Get("fingerprint")}, err
}

// AdapterRequest is the body of a request to LoadAdapterRoute or UnloadAdapterRoute.
type AdapterRequest struct {
	Name    string `json:"lora_name"`
	Path    string `json:"lora_path"`
	InPlace bool   `json:"load_inplace"` // It may replace an adapter of the same name.
	Model   string `json:"model"`        // The base, where several models take adapters. vLLM has only one.
}
