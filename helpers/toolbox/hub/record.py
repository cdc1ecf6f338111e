"""All that loading, saving, converting and sharding need to know about an architecture."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from helpers.mesh import Partitions

WRITES_TEXT, CLASSIFIES, POINTS = "text-generation", "text-classification", "question-answering"


class Head(NamedTuple):
    """One of an architecture's model classes."""

    model_class: Any  # made by model_class(config, rngs=...), and it keeps the config as .config
    task: str  # as the Hub calls it
    title: str  # for the model card, as is the caution
    caution: str = ""
    layer: str = ""  # the linear layer that it adds to the body, if any
    needs: tuple[str, ...] = ()  # those of the body's optional layers that it uses
    renamed: Mapping[str, str] = {}  # how its tensors' names begin here, and how in files


class Names(NamedTuple):
    """How the body's tensors are named in files. By default, by their attribute paths."""

    layer_name: Callable[[tuple[str, ...]], str] = ".".join  # from a layer's attribute path
    transposed: bool = True  # linear layers are stored [out, in]
    prefix: str = ""  # which the body's tensors have in a model with a head
    body: tuple[str, ...] = ()  # how their names begin without it
    tied: Mapping[str, str] = {}  # a tensor, and the one that it is if the config ties them
    ignored: str = "$^"  # a pattern for the buffers that older files keep
    optional: tuple[str, ...] = ()  # linear layers that a file may lack, unless its head uses them

    def standard(self, name: str) -> str | None:
        """One spelling for all of a tensor's names, or None if it is to be ignored."""
        return None if re.search(self.ignored, name) else name.removeprefix(self.prefix)

    def prefixed(self, name: str) -> str:
        return self.prefix + name if name.startswith(self.body) else name


class Architecture(NamedTuple):
    """Its config has vocab_size, hidden_size and num_hidden_layers, if only by attribute_map."""

    config_class: Any  # a `transformers` config, whose model_type is the architecture's name
    heads: Mapping[str, Head]  # by their names in `transformers`. The others hold the first.
    names: Names = Names()
    partitions: Partitions = {}  # noqa: RUF012 (it is never changed)
    special_ids: tuple[str, ...] = ()  # the config's options that follow a tokenizer's end token
    token_tables: tuple[str, ...] = ()  # the embeddings that have a row for each token
    check_options: Callable[[Any], None] = lambda config: None
    measure: Callable[[Any], dict[str, Any]] = lambda body: {}  # the sizes that it now has
    marks: tuple[str, ...] = ()  # the options that give away a config with no model_type
    example: str = "one of your own"  # a model to suggest

    @property
    def plain(self) -> Head:
        return next(iter(self.heads.values()))

    def head_for(self, task: str) -> Head | None:
        return next((head for head in self.heads.values() if head.task == task), None)

    def absent_layers(self, head: Head | None, stored: Collection[str | None]) -> list[str]:
        """The optional layers that a file with this head and these tensors is right to lack."""
        optional = [x for x in self.names.optional if not (head and x in head.needs)]
        return [x for x in optional if not {f"{x}.weight", f"{x}.bias"} & set(stored)]
