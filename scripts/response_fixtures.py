"""Records what transformers' ResponseParser makes of the replies in internal/turn's testdata.

Run it from the repository's root, after a change to that folder's response_templates.json.
"""

import json
from pathlib import Path
from typing import Any

from transformers.utils.chat_parsing import parse_response

FOLDER = Path("internal/turn/testdata")


def expected(case: dict[str, Any], reply: str, tools: list[Any]) -> dict[str, Any]:
    message = parse_response(reply, case["template"], prefix=case["prompt"], tools=tools)
    calls = message.get("tool_calls", [])
    if calls and isinstance(calls[0], list):  # A repeated region that holds a list of calls.
        calls = [call for region in calls for call in region]
    functions = [call["function"] for call in calls]
    return {
        "Reasoning": message.get("reasoning_content", message.get("thinking", "")),
        "Content": message.get("content", ""),
        "Calls": [f"{f['name']} {json.dumps(f['arguments'])}" for f in functions],
    }


def main() -> None:
    given = json.loads((FOLDER / "response_templates.json").read_text())
    tools = [{"type": "function", "function": tool} for tool in given["tools"]]
    results = {
        name: [expected(case, reply, tools) for reply in case["replies"]]
        for name, case in given["cases"].items()
    }
    lines = [f"{json.dumps(name)}: {json.dumps(found)}" for name, found in results.items()]
    (FOLDER / "response_messages.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
