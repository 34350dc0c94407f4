package options

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestLoRAModulesInEveryForm(t *testing.T) {
	a, b := LoRAModule{Name: "a", Path: "/x=y,z"}, LoRAModule{Name: "b", Path: "org/b", Parent: "base"}
	const aJSON, bJSON = `{"name": "a", "path": "/x=y,z", "base_model_name": null}`, `{"name": "b", "path": "org/b", "base_model_name": "base", "is_3d_lora_weight": false}`
	for _, values := range [][]any{
		{"a=/x=y,z", "", bJSON},
		{aJSON, " " + bJSON},
		{"[" + aJSON + ", " + bJSON + "]", "[]", "None"},
		{[]string{"a = /x=y,z", bJSON}},
		{[]any{"a=/x=y,z", map[string]any{"name": "b", "path": "org/b", "base_model_name": "base"}}},
	} {
		var o Options
		for _, value := range values {
			if note, err := o.Set("lora_modules", value); note != "" || err != nil {
				t.Errorf("%q: %q, %v", value, note, err)
			}
		}
		if slots, rank := o.LoRALimits(); !slices.Equal(o.LoRAModules, []LoRAModule{a, b}) || o.Validate() != nil || slots != 1 || rank != 16 {
			t.Errorf("%q gives %v, with %d slots of rank %d", values, o.LoRAModules, slots, rank)
		}
	}
}

func TestLoRAOptionsThatAreRefused(t *testing.T) {
	var many []string
	for i := range MaxAdapters + 1 {
		many = append(many, fmt.Sprint(i, "=x"))
	}
	for _, test := range []struct {
		key   string
		value any
		want  string
	}{
		{"lora_modules", "./sql", "is not NAME=PATH"},
		{"lora_modules", `{"name": "a"`, "is not NAME=PATH"},
		{"lora_modules", `{"name": "a", "pth": "b"}`, `no key "pth"`},
		{"lora_modules", `{"name": "a", "path": ["b"]}`, "path: want a single value"},
		{"lora_modules", "a=", "needs a name and a path"},
		{"lora_modules", []string{"a=b", "a=c"}, "two adapters named a"},
		{"lora_modules", "a=s3://bucket/a", "buckets and URLs aren't supported"},
		{"lora_modules", "a\nb=c", "must be printable"},
		{"lora_modules", strings.Repeat("a", 513) + "=b", "the limit is 512"},
		{"lora_modules", "a=" + strings.Repeat("b", 4097), "the limit is 4096"},
		{"lora_modules", many, "the limit is 1024"},
		{"max_loras", 257, "use 1 to 256"},
		{"max_lora_rank", 513, "use 1 to 512"},
	} {
		var o Options
		_, err := o.Set(test.key, test.value)
		if err == nil {
			err = o.Validate()
		}
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.60v: got %v, want %q", test.value, err, test.want)
		}
	}
}

func TestFitAdapters(t *testing.T) {
	for _, test := range []struct {
		given                            Options
		count, rank, wantSlots, wantRank int
	}{
		{Options{}, 1, 4, 1, 16},
		{Options{}, 20, 64, 8, 64},
		{Options{EnableLoRA: true}, 0, 0, 1, 16},
		{Options{EnableLoRA: true}, 2, 4, 2, 16},
		{Options{MaxLoRAs: 1, MaxLoRARank: 8}, 3, 64, 1, 8},
	} {
		if slots, rank := test.given.FitAdapters(test.count, test.rank).LoRALimits(); slots != test.wantSlots || rank != test.wantRank {
			t.Errorf("%d of rank %d get %d slots of rank %d, want %d of %d", test.count, test.rank, slots, rank, test.wantSlots, test.wantRank)
		}
	}
}
