package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// open parses a config: a file of one YAML document, or a manifest of Kubernetes' that has one RayService.
func (r *reader) open(path string) (value, error) {
	data, err := r.readFile(path)
	if err != nil {
		return value{}, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	var root value
	if err == nil {
		root, err = value{r: r, file: path}.parse(text)
	}
	if err != nil {
		return value{}, fmt.Errorf("%s: %w", path, err)
	}
	return root, nil
}

func (r *reader) readFile(path string) ([]byte, error) {
	if r.maxBytes == 0 {
		return os.ReadFile(r.base.Env.Abs(path))
	}
	file, err := os.Open(r.base.Env.Abs(path))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, r.maxBytes+1)) // A pipe has no size to ask for.
	if int64(len(data)) > r.maxBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", path, r.maxBytes>>20)
	}
	return data, err
}

// parse gives the config in the text of v's file.
func (v value) parse(text []byte) (value, error) {
	for i, line := range bytes.Split(text, []byte("\n")) {
		if !utf8.Valid(line) {
			return value{}, fmt.Errorf("line %d is not UTF-8: save it as UTF-8", i+1)
		}
	}
	documents, err := documentsOf(text)
	if err != nil {
		return value{}, errors.New(strings.TrimPrefix(err.Error(), "yaml: ") + likelyCause(text))
	}
	var resources []object
	for _, document := range documents {
		if root := v.child("", document.Content[0]); root.is(yaml.MappingNode) && root.anyKeys().get("apiVersion").set() {
			resources = append(resources, root.anyKeys())
		}
	}
	switch {
	case len(documents) == 0:
		return value{}, errors.New("the file is empty")
	case len(resources) == len(documents):
		return serveConfigOf(resources)
	case len(documents) > 1:
		return value{}, fmt.Errorf("line %d: a second document begins: list every app under one applications key", documents[1].Line)
	}
	return v.child("", documents[0].Content[0]), nil
}

// documentsOf parses YAML, and leaves out the documents that are empty.
func documentsOf(text []byte) (documents []*yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, err
		case document.Content[0].ShortTag() != "!!null":
			documents = append(documents, &document)
		}
	}
}

// serveConfigOf gives the config that a RayService holds as text.
func serveConfigOf(resources []object) (value, error) {
	for _, resource := range resources {
		if resource.get("kind").text() == "List" { // As kubectl get prints them.
			for _, item := range resource.get("items").list() {
				resources = append(resources, item.anyKeys())
			}
		}
	}
	services := slices.DeleteFunc(resources, func(resource object) bool { return resource.get("kind").text() != "RayService" })
	if len(services) == 0 {
		return value{}, errors.New("it is a manifest for Kubernetes with no RayService: give one, or only the config in its serveConfigV2")
	}
	if len(services) > 1 {
		return value{}, fmt.Errorf("line %d: a second RayService begins: give each its own file and server", services[1].line)
	}
	config := services[0].get("spec").anyKeys().get("serveConfigV2")
	if !config.is(yaml.ScalarNode) || strings.TrimSpace(config.text()) == "" {
		return value{}, fmt.Errorf("line %d: the RayService needs spec.serveConfigV2, with the config as text after a |", config.line)
	}
	config.note("only serveConfigV2 is used: the rest of the manifest, with its containers' variables, has no effect")
	// Blank lines in front give each line of a | block the number that it has in the file.
	return config.parse([]byte(strings.Repeat("\n", config.node.Line) + config.text()))
}

// likelyCause points at what pasting leaves in a file, which the parser's errors don't name.
func likelyCause(text []byte) string {
	for _, slip := range []struct{ pattern, advice string }{
		{"(?m)^```", "has a Markdown fence: remove it"},
		{`(?m)^ *\t`, "is indented with a tab: use spaces"},
		{`\x{a0}`, "has a no-break space: use a plain one"},
	} {
		if at := regexp.MustCompile(slip.pattern).FindIndex(text); at != nil {
			return fmt.Sprintf(" (line %d %s)", 1+bytes.Count(text[:at[0]], []byte("\n")), slip.advice)
		}
	}
	return ""
}
