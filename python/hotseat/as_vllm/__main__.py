"""Runs a script or a module as `python` would. Importing the package has put vllm in place."""

import importlib.util
import os
import pkgutil
import runpy
import sys

USAGE = """\
usage: python -m hotseat.as_vllm SCRIPT [ARGUMENT...]
       python -m hotseat.as_vllm -m MODULE [ARGUMENT...]

Runs a Python program in which `import vllm` gives hotseat's classes."""


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help", *_]:
            print(USAGE)
        case ["-m", module, *arguments]:
            _run_module(module, arguments)
        case [script, *arguments] if not script.startswith("-"):
            _run_script(script, arguments)
        case _:
            print(USAGE, file=sys.stderr)
            sys.exit(2)


def _run_module(module: str, arguments: list[str]) -> None:
    package = module.partition(".")[0]
    if not package or importlib.util.find_spec(package) is None:
        sys.exit(f"hotseat.as_vllm: there is no module named {module!r}")
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def _run_script(script: str, arguments: list[str]) -> None:
    if not os.path.exists(script):
        sys.exit(f"hotseat.as_vllm: there is no file {script!r}: for a module, use -m {script}")
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        # A script imports from its own folder, and not from the working directory as -m does.
        # If the script is a folder or an archive, runpy puts that on the path.
        plain = pkgutil.get_importer(script) is None
        sys.path[:1] = [os.path.dirname(os.path.realpath(script))] if plain else []
    sys.argv[1:] = arguments
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    main()
