"""List the flags of `vllm serve`, for the test that hotseat knows each. vLLM's code is only parsed.

pip download --no-deps vllm==0.35.0
python scripts/vllm_flags.py vllm-0.35.0-*.whl > cmd/hotseat/testdata/vllm_flags.txt
"""

import ast
import re
import sys
import zipfile
from collections.abc import Iterator

PARSERS = ["vllm/engine/arg_utils.py", "vllm/entrypoints/common/cli_args.py"]

# These have the type of a list, but their parser takes one word.
ONE_WORD = {"--allowed-origins", "--allowed-methods", "--allowed-headers", "--middleware"}


def fields(tree: ast.AST) -> Iterator[tuple[str, str, str]]:
    """Give the class, the name and the type of each annotated field."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for line in node.body:
                if isinstance(line, ast.AnnAssign):
                    yield node.name, ast.unparse(line.target), ast.unparse(line.annotation)


def kind(annotation: str) -> str:
    if annotation in ("bool", "bool | None"):
        return "switch"
    if re.match(r"(list|set)\[", annotation):
        return "list"
    return "object" if re.match(r"dict|\w+(Config|Options|Overrides)\b", annotation) else "value"


def flags(wheel: zipfile.ZipFile) -> Iterator[tuple[list[str], str]]:
    """Give each flag's spellings, and what it takes."""
    configs = [name for name in wheel.namelist() if re.fullmatch(r"vllm/config/\w+\.py", name)]
    trees = {name: ast.parse(wheel.read(name)) for name in configs + PARSERS}
    types = {(owner, name): t for tree in trees.values() for owner, name, t in fields(tree)}
    for (owner, name), annotation in types.items():
        if owner.endswith("FrontendArgs"):  # Each of these fields is a flag.
            yield ["--" + name.replace("_", "-")], kind(annotation)
    for path in PARSERS:
        owners = dict(re.findall(r"(\w+) = get_kwargs\((\w+)\)", ast.unparse(trees[path])))
        for call in ast.walk(trees[path]):
            if not isinstance(call, ast.Call) or getattr(call.func, "attr", "") != "add_argument":
                continue
            names = [str(a.value) for a in call.args if isinstance(a, ast.Constant)]
            source = ast.unparse(call)
            if field := re.search(r"(\w+_kwargs)\['(\w+)'\]", source):
                yield names, kind(types[owners[field[1]], field[2]])
            else:
                switch = re.search("store_true|BooleanOptionalAction", source)
                yield names, "switch" if switch else "value"


def main() -> None:
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        for names, takes in sorted(flags(wheel)):
            if names and names[0].startswith("--"):
                print("value" if names[0] in ONE_WORD else takes, *names)


if __name__ == "__main__":
    main()
