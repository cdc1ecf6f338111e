"""Writes docs/reference.md from the docstrings, and docs/commands.md from the parser.

    python -m tools.reference

The pages have to be the same under every Python and JAX, so no library formats anything here.
"""

import argparse
import ast
import dataclasses
import doctest
import inspect
import json
import re
import textwrap
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import helpers
from helpers.toolbox.commands.parser import make_parser

ROOT = Path(__file__).parents[1]
MADE = "<!-- `python -m tools.reference` makes this page from {}. Edit those, not this. -->"
GROUPS = {
    "Starting": "setup Course sample_path base_model base_bert reading_bert base_chat_model "
    "CourseError",
    "Models": "load_model load_tokenizer save_model convert load_weights swap_vocabulary "
    "GPT2 Llama Bert BertClassifier BertAnswerer dropout",
    "Text and tokenizers": "read_qa read_paragraphs Paragraph Question Answer load_drcd "
    "load_poems split_by_article window_rows question_rows QUESTION ANSWER END "
    "train_tokenizer tokenizer_texts",
    "Blocks and batches": "training_blocks Tokens cut pack shuffled_batches ordered_batches "
    "shard_batch prefetch",
    "Training": "train evaluate predict_batches Checkpoints Hook History progress_bar "
    "make_optimizer lm_loss",
    "Writing and scoring text": "generate stream filter_logits playground sliding_perplexity "
    "score_texts Trigram",
    "Classifying": "read_labelled train_classifier classify score_labels predict load_reviews "
    "load_pairs encode_examples grouped_batches packed_batches sorted_batches "
    "classifier_loss",
    "Answering questions": "ask answer_questions find_answers score_answers guess_answers "
    "training_windows span_loss answer_box read_documents ask_documents documents_box drcd_reader",
    "Chats and LoRA": "read_chats chat chat_blocks add_lora merge_lora save_adapter load_adapter",
    "Preferences": "read_preferences pair_rows dpo_loss",
    "Steps and devices": "TrainState make_train_step make_eval_step run_steps pmap_step replicate "
    "unreplicate mesh_layout mesh_step PARTITIONS step_memory largest_batch compilations",
    "A task of your own": "Task TrainingOptions option Source hold_out Job Scoring add_head Head",
    "For the lessons": "attempted expected_time Saver TPU_CHIPS show_tokens token_labels "
    "show_paragraph show_rows figure plot_bars plot_stacks plot_blocks plot_attention plot_shards "
    "plot_pieces",
}
LISTED = set(" ".join(GROUPS.values()).split())
NOT_SPELLED_OUT = {"Size", "View", "Reading"}  # settings, and something that is only looked at


def with_links(text: str) -> str:
    """A docstring's `docs/chat.md` becomes a link, under that page's title."""

    def link(page: re.Match[str]) -> str:
        heading = (Path(__file__).parents[1] / page[0]).read_text("utf-8").partition("\n")[0]
        return f"[{heading.removeprefix('# ')}]({page[1]})"

    return re.sub(r"\bdocs/(\w+\.md)", link, text)


def python_page() -> Iterator[str]:
    yield "# Python reference"
    yield MADE.format("the docstrings")
    yield (
        "These are the public names of `helpers`, and each example runs after `import helpers`. "
        "The modules behind them may change.\n`devices` and `strategy` are everywhere as in "
        "[`train`](#train). In shapes, B is sequences, T tokens, D width, V vocabulary, C classes."
    )
    described: dict[type, str] = {}  # each record, and the name under which it stands
    for title, names in GROUPS.items():
        yield f"## {title}"
        for name in names.split():
            yield f"### `{name}`"
            yield from entry(name, described)


def entry(name: str, described: dict[type, str]) -> Iterator[str]:
    thing = getattr(helpers, name)
    if not callable(thing):
        yield from [code(f"{name} = {literal(thing)}")] * isinstance(thing, str)
        yield constant_comment(name)
        return
    is_class = inspect.isclass(thing)
    if name == "TrainingOptions":  # its fields are on the page of the commands
        yield with_links(inspect.cleandoc(thing.__doc__))
        return
    if not is_class or "__init__" in vars(thing) or issubclass(thing, tuple):
        yield code(wrapped(name, parameters(thing)))
    text = inspect.cleandoc(thing.__doc__ or "")
    prose = text.partition("\n\n>>> ")[0]
    yield with_links(prose)
    if is_class:
        yield members(thing, explained=prose)
        yield from records(vars(thing).get("__annotations__", {}).values(), name, described)
    else:
        yield from records(
            [inspect.signature(thing).return_annotation], name, described, "Returns "
        )
    if examples := doctest.DocTestParser().get_examples(text):  # without prompts, to be pasted
        example = "".join(x.source + textwrap.indent(x.want, "# ") for x in examples).strip()
        yield code(re.sub(r"(?m)^import .*\n", r"\g<0>\n", example))  # as ruff lays it out


def records(
    kinds: Iterable[Any], name: str, described: dict[type, str], lead: str = ""
) -> Iterator[str]:
    """The fields of our own classes among these annotations, the first time that each comes."""
    for annotation in kinds:
        kind = typing.get_origin(annotation) or annotation
        if not (inspect.isclass(kind) and kind.__module__.startswith("helpers")):
            inner = lead and f"{lead}a list of " if kind is list else lead
            yield from records(typing.get_args(annotation), name, described, inner)
        elif kind in described and lead:
            first = described[kind]
            yield f"{lead}`{kind.__name__}`, which is under [`{first}`](#{first.lower()})."
        elif kind not in described and kind.__name__ not in LISTED | NOT_SPELLED_OUT:
            described[kind] = name
            yield f"{lead}`{kind.__name__}`: {uncapitalised(inspect.cleandoc(kind.__doc__ or ''))}"
            yield members(kind)
            yield from records(kind.__annotations__.values(), name, described)


def uncapitalised(text: str) -> str:
    return re.sub(r"^[A-Z](?![A-Z])", lambda letter: letter[0].lower(), text)


def members(kind: type, explained: str = "") -> str:
    """A class's public fields and methods: a list of those with a comment, and then the rest."""
    source, notes = inspect.getsource(kind), {}
    for node in typing.cast(ast.ClassDef, ast.parse(source).body[0]).body:
        if isinstance(node, ast.AnnAssign):
            field, line = ast.unparse(node.target), source.splitlines()[node.lineno - 1]
            if not field.startswith("_") and f"`{field}`" not in explained:
                notes[f".{field}"] = line.partition("  # ")[2]
        elif isinstance(node, ast.FunctionDef) and re.match("[a-z]|__call__", node.name):
            member = vars(kind)[node.name]
            call = f"({', '.join(parameters(member))})" if inspect.isfunction(member) else ""
            start = "model" if node.name == "__call__" else f".{node.name}"
            notes[start + call] = (ast.get_docstring(node) or "").partition("\n\n")[0]
    bare = ", ".join(f"`{name}`" for name, note in notes.items() if not note)
    lines = [
        f"- `{name}`: {uncapitalised(note).removesuffix('.')}"
        for name, note in notes.items()
        if note
    ]
    return "\n".join(lines + [f"- {bare}"] * bool(bare))


def parameters(thing: Any) -> list[str]:
    """Names and defaults, with a * before those that have to be named."""
    has_init = inspect.isclass(thing) and not issubclass(thing, tuple)
    fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
    made = {x.name: x.default_factory() for x in fields if callable(x.default_factory)}
    found: list[str] = []
    for name, p in inspect.signature(thing.__init__ if has_init else thing).parameters.items():
        if p.kind is p.KEYWORD_ONLY and not any(x.startswith("*") for x in found):
            found.append("*")
        stars = "*" * (p.kind is p.VAR_POSITIONAL) + "**" * (p.kind is p.VAR_KEYWORD)
        default = "" if p.default is p.empty else f"={literal(made.get(name, p.default))}"
        found += [stars + name + default] * (name != "self")
    return found


def literal(value: Any) -> str:
    if callable(value):
        return "nnx." * value.__module__.startswith("flax") + value.__name__
    if isinstance(value, tuple) and len(value) > 1:  # with the quotes that ruff wants
        return f"({', '.join(map(literal, value))})"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def wrapped(name: str, parts: list[str]) -> str:
    """A signature as ruff lays it out, since ruff checks the manual's code too."""
    call = f"{name}({', '.join(parts)})"
    if len(call) <= 100:
        return call
    return "\n".join([f"{name}(", *(f"    {part}," for part in parts), ")"])


def constant_comment(name: str) -> str:
    """A constant has no docstring. Its comment stands beside it, or on the line above."""
    stub = (ROOT / "helpers/__init__.pyi").read_text("utf-8")
    module = re.findall(rf"from \.(\S+) import {name} ", stub)[0]
    source = (ROOT / "helpers" / f"{module.replace('.', '/')}.py").read_text("utf-8")
    comment = "".join(re.findall(rf"^{name} = .*  # (.*)|^# (.*)\n{name} = ", source, re.M)[0])
    return comment[0].upper() + comment[1:].removesuffix(".") + "."


def code(text: str, language: str = "python") -> str:
    return f"```{language}\n{text}\n```"


def commands_page() -> Iterator[str]:
    yield "# Commands"
    yield MADE.format("the parser's help texts")
    yield "A mistake gives one message and a non-zero exit status."
    shared: dict[str, list[argparse.Action]] = {}
    for name, parser in command_parsers().items():
        groups = {str(x.title): x._group_actions for x in parser._action_groups[2:]}
        actions = [action for action in parser._actions if action.dest != "help"]
        own = [x for x in actions if not any(x in group for group in groups.values())]
        needed = [spelled(x) for x in actions if x.option_strings and x.required]
        places = [spelled(x) for x in actions if not x.option_strings]
        more = ["[OPTIONS]"] * (len(needed + places) < len(actions))
        is_last = any(x.nargs == argparse.REMAINDER for x in actions)
        words = needed + more + places if is_last else places + needed + more
        yield f"## `{name}`"
        yield code(" ".join(["python -m helpers", name, *words]), "")
        links = [f"[{x.lower()}](#{x.lower().replace(' ', '-')})" for x in groups]
        yield " ".join([str(parser.description), *(f"It also takes the {x}." for x in links)])
        yield table(own)
        shared |= groups
    for title, actions in shared.items():
        yield f"## {title}"
        yield table(actions)


def command_parsers() -> dict[str, argparse.ArgumentParser]:
    (commands,) = [x for x in make_parser()._actions if isinstance(x, argparse._SubParsersAction)]
    return commands.choices


def spelled(action: argparse.Action) -> str:
    """An argument as it is typed, such as `--data FILE...`."""
    value = action.metavar or action.dest.upper()
    value = "{" + ",".join(action.choices) + "}" if action.choices else value
    forms: dict[Any, str] = {0: "", "?": f"[{value}]", "*": f"[{value}...]", "+": f"{value}..."}
    return f"{', '.join(action.option_strings)} {forms.get(action.nargs, value)}".strip()


def table(actions: list[argparse.Action]) -> str:
    flag = re.compile(r"--[a-z][a-z-]*")  # outside of code, Sphinx would make a dash of its start
    meanings = [flag.sub(r"`\g<0>`", str(action.help)) for action in actions]
    rows = [f"| `{spelled(x)}` | {text} |" for x, text in zip(actions, meanings, strict=True)]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows]) if rows else ""


def pages() -> dict[Path, str]:
    parts = {"reference.md": python_page(), "commands.md": commands_page()}
    return {ROOT / "docs" / x: "\n\n".join(filter(None, parts[x])) + "\n" for x in parts}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8", newline="\n")
