"""What a program can rely on: the public names and commands as plain data, and what breaks them."""

import argparse
import dataclasses
import inspect

import helpers
from tests.support import command_parsers

REQUIRED = "<required>"
BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
ANY_NUMBER = ("VAR_POSITIONAL", "VAR_KEYWORD")


def describe_names():
    """Each public name, and each kind of object that the public functions give back."""
    found = {name: _describe(getattr(helpers, name)) for name in helpers.__all__}
    return found | {name: {"members": _members(x)} for name, x in _results().items()}


def describe_commands():
    return {name: _arguments(parser) for name, parser in command_parsers().items()}


def broken_calls(old, new):
    """Why a call that fitted the `old` parameters may fail with the `new`, or change meaning."""
    old_order, new_order = ([n for n, p in x.items() if p[0] in BY_POSITION] for x in (old, new))
    faults = [] if new_order[: len(old_order)] == old_order else ["the order has changed"]
    for name, (kind, default) in old.items():
        if name not in new:
            faults.append(f"{name} is gone")
        elif new[name][0] not in (kind, "POSITIONAL_OR_KEYWORD"):
            faults.append(f"{name} is passed in another way")
        elif default not in (REQUIRED, new[name][1]):
            faults.append(f"{name} has another default")
    needed = [n for n, (kind, x) in new.items() if x == REQUIRED and kind not in ANY_NUMBER]
    return faults + [f"{name} is new and required" for name in needed if name not in old]


def broken_name(old, new):
    faults = []
    if "value" in old and not _includes(new.get("value"), old["value"]):
        faults.append("the value has changed")
    if "parameters" in old:
        faults += broken_calls(old["parameters"], new.get("parameters", {}))
    for name, member in old.get("members", {}).items():
        now = new.get("members", {}).get(name)
        faults += [f".{name} is gone"] if now is None else broken_name(member, now)
    return faults


def broken_command(old, new):
    faults = [f"{name} is gone" for name in old if name not in new]
    for name, now in new.items():
        before = old.get(name, now | {"required": False})
        if now["required"] and not before["required"]:
            faults.append(f"{name} is now required")
        if now["choices"] and not set(before["choices"] or [None]) <= set(now["choices"]):
            faults.append(f"{name} has fewer choices")
        # An option may come to take several values, unless it would swallow an argument after it.
        is_wider = (before["nargs"], now["nargs"]) == (None, "+") and "argument 1" not in new
        changed = [x for x in ("nargs", "default")[is_wider:] if now[x] != before[x]]
        faults += [f"{name} has another {x}" for x in changed]
    return faults


def _includes(new, old):
    if isinstance(old, dict) and isinstance(new, dict):
        return old.items() <= new.items()
    return new == old


def _describe(thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return {"value": {base.__name__: "a base" for base in thing.__mro__}}
    if inspect.isclass(thing):
        make = thing if issubclass(thing, tuple) else thing.__init__
        return {"parameters": _parameters(make), "members": _members(thing)}
    if callable(thing):
        return {"parameters": _parameters(thing)}
    if isinstance(thing, dict):
        return {"value": {key: repr(tuple(x)) for key, x in thing.items()}}
    return {"value": {x.name: repr(x) for x in thing} if isinstance(thing, tuple) else thing}


def _parameters(function):
    def default(value):
        if value is inspect.Parameter.empty:
            return REQUIRED
        return value.__name__ if callable(value) else repr(value)

    found = inspect.signature(function).parameters.items()
    return {name: [p.kind.name, default(p.default)] for name, p in found if name != "self"}


def _members(kind):
    """Its fields, and the methods and properties that are ours and not a library's."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    members = {field.name: {} for field in fields}
    for base in kind.__mro__[::-1]:
        for name, member in vars(base).items() if base.__module__.startswith("helpers") else ():
            if not name.startswith("_") or name in ("__call__", "__len__"):
                members[name] = _describe(member) if inspect.isfunction(member) else {}
    return members


def _results():
    """Reached through the public functions, so that it does not matter where a class lives."""

    def returned(function):
        kind = inspect.signature(function).return_annotation
        return getattr(kind, "__origin__", kind)

    makers = "setup train load_drcd load_reviews encode_examples mesh_layout step_memory"
    makers += " score_texts score_labels score_answers"
    kinds = {f"{name}()": returned(getattr(helpers, name)) for name in makers.split()}
    size = helpers.setup().size
    question = helpers.read_qa(helpers.sample_path("qa_sample.json"))[0].questions[0]
    return kinds | {
        "setup().size": type(size),
        "setup().size.classifier": type(size.classifier),
        "train().history": kinds["train()"].__annotations__["history"],
        "Paragraph.questions[0]": type(question),
    }


def _arguments(parser):
    found, places = {}, 0
    for action in parser._actions:
        places += not action.option_strings
        for name in action.option_strings or [f"argument {places}"]:
            found[name] = {
                "nargs": action.nargs,
                "default": None if action.default == argparse.SUPPRESS else action.default,
                "required": action.required and action.nargs not in ("*", argparse.REMAINDER),
                "choices": action.choices and list(action.choices),
            }
    return found
