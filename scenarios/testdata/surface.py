"""Prints the Python package's public names, one to a line. The argument is a model's folder."""

import dataclasses
import enum
import inspect
import sys
from typing import Any, is_typeddict

import hotseat


def describe_call(path: str, function: Any) -> None:
    """Prints each keyword, its position if it has one, and which of them a call needs."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    needed = []
    for position, p in enumerate(parameters):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            print(f"{path}({'*' if p.kind == p.VAR_POSITIONAL else '**'})")
            continue
        print(f"{path}({p.name})" + ("" if p.kind == p.KEYWORD_ONLY else f": position {position}"))
        if p.default is p.empty:
            needed.append(p.name)
    awaited = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    print(f"{path}(): {'async, ' if awaited else ''}needs {', '.join(needed) or 'nothing'}")


def describe_members(path: str, owner: Any) -> None:
    """Prints what a class or an instance has from the package, and not from Python's own types."""
    cls = owner if inspect.isclass(owner) else type(owner)
    names = {n for base in cls.__mro__ if is_ours(base) for n in vars(base)}
    names |= set(getattr(owner, "__dict__", ()))
    if dataclasses.is_dataclass(cls):
        names |= {field.name for field in dataclasses.fields(cls)}
    if is_typeddict(cls):
        names |= set(cls.__annotations__)
    for name in names:
        if name.startswith("_") and name not in PROTOCOLS:
            continue
        member = inspect.getattr_static(owner, name, None)
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            describe_call(f"{path}.{name}", getattr(owner, name))
        else:
            print(f"{path}.{name}")


def is_ours(cls: type) -> bool:
    return cls.__module__.split(".")[0] == "hotseat"


PROTOCOLS = "__call__ __len__ __enter__ __exit__ __aenter__ __aexit__".split()

print("hotseat.__version__")
seen: dict[Any, str] = {}
for name in sorted(hotseat.__all__, key=len, reverse=True):
    value = getattr(hotseat, name)
    if value in seen:
        print(f"{name}: the same as {seen[value]}")
        continue
    seen[value] = name
    print(name)
    if not inspect.isclass(value):
        describe_call(name, value)
        continue
    if getattr(hotseat.errors, name, None) is value:
        print(f"errors.{name}")
    for base in value.__mro__[1:-1]:
        if base.__module__ == "builtins" or base.__name__ in hotseat.__all__:
            print(f"{name}: a kind of {base.__name__}")
    describe_members(name, value)
    takes_arguments = inspect.isfunction(value.__init__) or issubclass(value, tuple)
    if takes_arguments and not issubclass(value, enum.Enum | hotseat.Tokenizer):
        describe_call(name, value)

# Some attributes exist only on an instance.
describe_members("RequestError", hotseat.RequestError(""))
describe_members("BusyError", hotseat.BusyError(""))
with hotseat.LLM(sys.argv[1], use_tqdm_on_load=False) as llm:
    describe_members("LLM", llm)
    describe_members("LLM.llm_engine", llm.llm_engine)
    describe_members("LLM.llm_engine.model_config", llm.llm_engine.model_config)
engine = hotseat.AsyncLLMEngine(hotseat.AsyncEngineArgs(sys.argv[1], use_tqdm_on_load=False))
describe_members("AsyncLLMEngine", engine)
engine.shutdown()
