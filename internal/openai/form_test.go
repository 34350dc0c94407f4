package openai

import (
	"bytes"
	"mime/multipart"
	"testing"
)

func TestFormFieldFindsWhatMultipartWrote(t *testing.T) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	decoy, _ := form.CreateFormFile("model", "a.wav")
	_, _ = decoy.Write([]byte("\r\nContent-Disposition: form-data; name=\"model\"\r\n\r\nwrong\r\n--"))
	fields := map[string]string{"model": "org/a", "empty": "", "prompt": "two\r\n\r\nlines"}
	for name, value := range fields {
		_ = form.WriteField(name, value)
	}
	form.Close()

	for name, want := range fields {
		start, end, found := FormField(form.FormDataContentType(), body.Bytes(), name)
		if got := body.String()[start:end]; !found || got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if _, _, found := FormField("text/plain", body.Bytes(), "model"); found {
		t.Error("plain text has a field")
	}
	for n := range body.Len() {
		if start, end, found := FormField(form.FormDataContentType(), body.Bytes()[:n], "model"); found && body.String()[start:end] != "org/a" {
			t.Fatalf("the first %d bytes give %q", n, body.String()[start:end])
		}
	}
}
