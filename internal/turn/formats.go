package turn

import (
	"crypto/rand"
	"fmt"
	"strings"
)

// callFormats is the table of tool-call formats. pattern.go explains the slots. Where
// two rows would read a chat template's calls equally well, detection takes the earlier.
var callFormats = []*CallFormat{
	hermes,
	row("longcat", spelling{call: "<longcat_tool_call>\n$object\n</longcat_tool_call>", between: "\n"}),
	row("internlm", spelling{call: "<|action_start|><|plugin|>\n$object<|action_end|>", argumentsKey: "parameters", single: true}),
	row("granite",
		spelling{open: "<|tool_call|>[", call: "$object", between: ", ", close: "]"},
		spelling{open: "<tool_call>[", call: "$object", between: ", ", close: "]"}),
	row("nemotron_json", spelling{open: "<TOOLCALL>[", call: "$object", between: ", ", close: "]</TOOLCALL>"}),
	row("phi4_mini_json", spelling{open: "functools[", call: "$object", between: ", ", close: "]"}),
	row("mistral",
		spelling{call: "[TOOL_CALLS]$name[ARGS]$json"},
		spelling{call: "[TOOL_CALLS]$name[CALL_ID]$id[ARGS]$json", id: "[a-zA-Z0-9]{9}"},
		spelling{open: "[TOOL_CALLS][", call: "$object", between: ", ", close: "]"},
		spelling{call: "[TOOL_CALLS]$name$json"},
	).withIDs(func(string, int) string { return rand.Text()[:9] }), // Its templates refuse any other shape.
	row("kimi_k2", spelling{
		open: "<|tool_calls_section_begin|>", close: "<|tool_calls_section_end|>",
		call: "<|tool_call_begin|>functions.$name:$id<|tool_call_argument_begin|>$json<|tool_call_end|>", id: "[0-9]{1,4}",
	}).withIDs(func(name string, n int) string { return fmt.Sprintf("functions.%s:%d", name, n) }), // The id alone names the tool.
	row("deepseek_v3", spelling{
		open: "<｜tool▁calls▁begin｜>", between: "\n", close: "<｜tool▁calls▁end｜>",
		call: "<｜tool▁call▁begin｜>function<｜tool▁sep｜>$name\n```json\n$json\n```<｜tool▁call▁end｜>",
	}),
	row("deepseek_v31", spelling{
		open: "<｜tool▁calls▁begin｜>", close: "<｜tool▁calls▁end｜>",
		call: "<｜tool▁call▁begin｜>$name<｜tool▁sep｜>$json<｜tool▁call▁end｜>",
	}),
	row("openai", // Harmony names the tool after the channel, or before it.
		spelling{call: "<|channel|>commentary to=functions.$name <|constrain|>json<|message|>$json", single: true},
		spelling{call: "<|channel|>$id to=functions.$name$id<|message|>$json"},
		spelling{call: " to=functions.$name<|channel|>$id<|message|>$json"},
	).within(harmony),

	row("qwen3_coder qwen3_xml qwen4 step3p5 granite_toolcall_parser",
		spelling{call: "<tool_call>\n<function=$name>\n$each</function>\n</tool_call>", argument: qwenArgument, between: "\n"},
		spelling{call: "<function=$name>\n$each</function>\n</tool_call>", argument: qwenArgument}), // A common slip.
	row("mimo", spelling{call: "<tool_call>\n<function=$name>\n$each</function>\n</tool_call>", argument: tightArgument, between: "\n"}),
	row("seed_oss", spelling{call: "<seed:tool_call>\n<function=$name>\n$each</function>\n</seed:tool_call>", argument: tightArgument, between: "\n"}),
	row("glm45 ling3 poolside_v1", glm45, glm47),
	row("glm47", glm47, glm45),
	row("hy_v3", hunyuan(":opensource"), hunyuan("")),
	row("minimax_m2", spelling{
		open: "<minimax:tool_call>\n", close: "</minimax:tool_call>",
		call: "<invoke name=\"$name\">\n$each</invoke>\n", argument: "<parameter name=\"$key\">$text</parameter>\n",
	}),
	row("deepseek_v32", dsml("｜DSML｜", "function_calls")),
	row("deepseek_v4", dsml("｜DSML｜", "tool_calls")),
	row("deepseek_v41", dsml("｜DSML｜ ", "calls")),

	row("gemma4", spelling{call: "<|tool_call>call:$name{$each}<tool_call|>", argument: "$key:$literal", comma: ",", quote: `<|"|>`}),
	row("lfm2", pythonic("<|tool_call_start|>[", ", ", "]<|tool_call_end|>")),
	row("olmo3", pythonic("<function_calls>", "\n", "</function_calls>")),

	// These calls may have no marker, so they come last.
	row("llama3_json llama4_json",
		spelling{call: "$object", between: "; ", argumentsKey: "parameters", single: true},
		spelling{open: "<|python_tag|>", call: "$object", between: "; ", argumentsKey: "parameters", single: true}),
	row("pythonic llama4_pythonic", pythonic("[", ", ", "]"), pythonic("<|python_start|>[", ", ", "]<|python_end|>")),
}

var hermes = row("hermes qwen3_json granite4", spelling{call: "<tool_call>\n$object\n</tool_call>", between: "\n"})

const (
	qwenArgument  = "<parameter=$key>\n$text\n</parameter>\n"
	tightArgument = "<parameter=$key>$text</parameter>\n"
)

var (
	glm45 = spelling{call: "<tool_call>$name\n$each</tool_call>", argument: "<arg_key>$key</arg_key>\n<arg_value>$text</arg_value>\n", between: "\n"}
	glm47 = spelling{call: "<tool_call>$name$each</tool_call>", argument: "<arg_key>$key</arg_key><arg_value>$text</arg_value>"}
)

// hunyuan gives Hunyuan's spelling, in which every tag has the same suffix.
func hunyuan(suffix string) spelling {
	tags := strings.NewReplacer(">", suffix+">").Replace
	return spelling{
		open: tags("<tool_calls>\n"), close: tags("</tool_calls>"),
		call: tags("<tool_call>$name<tool_sep>\n$each</tool_call>\n"), argument: tags("<arg_key>$key</arg_key>\n<arg_value>$text</arg_value>\n"),
	}
}

// dsml gives DeepSeek's spelling, in which every tag has the same prefix.
func dsml(prefix, section string) spelling {
	tags := strings.NewReplacer("</", "</"+prefix, "<", "<"+prefix).Replace
	return spelling{
		open: tags("<" + section + ">\n"), close: tags("</" + section + ">"),
		call: tags("<invoke name=\"$name\">\n$each</invoke>\n"), argument: tags("<parameter name=\"$key\" string=\"$isString\">$text</parameter>\n"),
	}
}

// pythonic gives a spelling like Python's calls with keyword arguments.
func pythonic(opening, between, closing string) spelling {
	return spelling{open: opening, call: "$name($each)", between: between, close: closing, argument: "$key=$literal", comma: ", "}
}

// reasoningFormats is the table of reasoning formats. Detection takes the first whose markers a chat template holds.
var reasoningFormats = []*ReasoningFormat{
	harmony,
	{names: "gemma4", open: []string{"<|channel>thought\n"}, close: []string{"<channel|>"}, endsAtCall: true, ends: []string{"<turn|>", "<|tool_response>"}},
	{names: "mistral", open: []string{"[THINK]"}, close: []string{"[/THINK]"}, endsAtCall: true},
	{names: "seed_oss", open: []string{"<seed:think>"}, close: []string{"</seed:think>"}, endsAtCall: true},
	{names: "minimax_m3", open: []string{"<mm:think>"}, close: []string{"</mm:think>"}},
	{
		names: "qwen3 qwen4 glm45 glm47 ling3 mimo step3p5 nemotron_v3 nano_v3 granite_thinking_parser " +
			"kimi_k2 minimax_m2 poolside_v1 olmo3 deepseek_v3 deepseek_v4 deepseek_v41",
		open: []string{"<think>"}, close: []string{"</think>"}, endsAtCall: true,
	},
	{names: "deepseek_r1 step5", open: []string{"<think>"}, close: []string{"</think>"}, implied: true},
	{names: "hy_v3", open: []string{"<think:opensource>", "<think>"}, close: []string{"</think:opensource>", "</think>"}},
	{
		names: "granite",
		open:  []string{"Here is my thought process:", "Here's my thought process:"},
		close: []string{"Here is my response:", "Here's my response:"},
	},
}

// harmony is gpt-oss's format, in which a turn is a series of messages, each on a channel.
var harmony = &ReasoningFormat{
	names: "openai_gptoss", open: []string{"<|channel|>analysis<|message|>"}, close: []string{"<|end|>"},
	ends: []string{"<|return|>", "<|call|>"}, efforts: []string{"low", "medium", "high"},
	resume: "<|start|>assistant", answer: "<|channel|>final<|message|>",
	frames: []string{
		"<|start|>assistant", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|end|>", "<|return|>", "<|call|>",
		"<|channel|>final <|constrain|>json<|message|>", "<|channel|>final <|constrain|>JSON<|message|>", "<|channel|>final json<|message|>",
	},
}
