"""The table of architectures. Append a record to it, and your own model is treated like ours."""

from typing import Any

from flax import nnx

from helpers._errors import CourseError
from helpers.toolbox.hub.bert_record import BERT_RECORD
from helpers.toolbox.hub.bert_relatives import BERT_RELATIVES
from helpers.toolbox.hub.gpt2_record import GPT2_RECORD
from helpers.toolbox.hub.llama_record import LLAMA_RECORDS
from helpers.toolbox.hub.record import Architecture, Head

ARCHITECTURES = [GPT2_RECORD, BERT_RECORD, *BERT_RELATIVES, *LLAMA_RECORDS]
# A `PartitionSpec` by the end of a parameter's path. An architecture's own entry comes first.
PARTITIONS = {path: cut for record in ARCHITECTURES for path, cut in record.partitions.items()}


def architecture_named(model_type: object) -> Architecture | None:
    return next((x for x in ARCHITECTURES if x.config_class.model_type == model_type), None)


def architecture_of(config: Any) -> Architecture:
    if architecture := architecture_named(getattr(config, "model_type", None)):
        return architecture
    raise CourseError("This needs a model that load_model can load, and not a class of your own.")


def bodies_in(module: Any) -> list[tuple[tuple[Any, ...], Any, Architecture]]:
    """Each model of a known architecture that is the module or a part of it, after its path."""
    return [
        (path, part, architecture)
        for path, part in nnx.iter_graph(module)
        for architecture in ARCHITECTURES
        if isinstance(part, architecture.plain.model_class) and _is_of(architecture, part)
    ]


def name_of_class(module: Any) -> str | None:
    """In `transformers`, if the module is of one of the table's own classes."""
    heads = (item for x in ARCHITECTURES if _is_of(x, module) for item in x.heads.items())
    return next((name for name, head in heads if head.model_class is type(module)), None)


def _is_of(architecture: Architecture, module: Any) -> bool:
    """Architectures may share a class, and then only the config tells them apart."""
    model_type = getattr(getattr(module, "config", None), "model_type", None)
    return model_type == architecture.config_class.model_type


def outline_of(head: Head, config: Any) -> Any:
    """A model of shapes only: random weights would cost time, and could hide a missing tensor."""
    return nnx.eval_shape(lambda: head.model_class(config, rngs=nnx.Rngs(0)))
