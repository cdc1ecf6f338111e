"""Runs under `transformers` 4, in its own environment: `peer.py write FOLDER` or `read FOLDER`.

A model's folder is called CLASS.FRAMEWORK.DTYPE.anything.
"""

import json
import logging
import sys
from pathlib import Path

import jax
import numpy as np
import tf_keras
import torch
import transformers

IDS = np.array([[5, 1, 9, 3, 7, 2]])
PREFIXES = {"torch": "", "flax": "Flax", "tf": "TF"}
MAIN = ["GPT2LMHeadModel", "BertForSequenceClassification"]
OTHERS = ["GPT2Model", "GPT2ForSequenceClassification", "BertModel", "BertForPreTraining"]
OTHERS += ["BertForMaskedLM", "BertForTokenClassification", "BertForQuestionAnswering"]


def class_of(name, framework):
    return getattr(transformers, PREFIXES[framework] + name, None)


def outputs(model, framework):
    result = model(torch.tensor(IDS) if framework == "torch" else IDS)
    names = [name for name in result if "logits" in name or name == "last_hidden_state"]
    return np.concatenate([np.ravel(result[name]) for name in names]).astype(np.float32)


def random_model(name, **changes):
    sizes = {"vocab_size": 23, "hidden_size": 8, "num_attention_heads": 2, "num_labels": 3}
    sizes |= {"num_hidden_layers": 2, "max_position_embeddings": 8, "pad_token_id": 0}
    if name.startswith("Bert"):
        sizes["intermediate_size"] = 12
    if name.endswith("Answering"):
        sizes["num_labels"] = 2
    kind = class_of(name, "torch")
    model = kind(kind.config_class(**sizes, **changes)).eval()
    for parameter in model.parameters():
        parameter.normal_(0, 0.5)
    return model


def in_framework(name, original, framework, dtype):
    kind = class_of(name, framework)
    if framework == "torch":
        return kind.from_pretrained(original, dtype=dtype)
    if framework == "flax":
        model = kind.from_pretrained(original, from_pt=True)
        model.params = jax.tree.map(lambda x: x.astype(dtype), model.params)
        return model
    exact = kind.from_pretrained(original, from_pt=True)
    tf_keras.mixed_precision.set_global_policy(dtype)
    model = kind(exact.config)
    model.build_in_name_scope()
    tf_keras.mixed_precision.set_global_policy("float32")
    for weight, value in zip(model.weights, exact.weights, strict=True):
        weight.assign(value.numpy().astype(weight.dtype.as_numpy_dtype))
    return model


def write(root):
    torch.manual_seed(0)
    untied = {"tie_word_embeddings": False}
    for name, changes in [*((name, {}) for name in MAIN + OTHERS), (MAIN[0], untied)]:
        kind = "untied" if changes else "tied"
        original, model = root / "originals" / f"{name}.{kind}", random_model(name, **changes)
        model.save_pretrained(original, safe_serialization=False)
        np.save(original / "outputs.npy", outputs(model, "torch"))
        for framework in PREFIXES:
            if not class_of(name, framework) or (changes and framework == "tf"):
                continue
            is_main = name in MAIN and not changes
            for dtype in ["float32", "float16", "bfloat16"] if is_main else ["float32"]:
                copy = in_framework(name, original, framework, dtype)
                for safe in (False, True):
                    for size in (10**9, 700):
                        folder = (
                            root / "theirs" / f"{name}.{framework}.{dtype}.{kind}.{safe}.{size}"
                        )
                        copy.save_pretrained(folder, safe_serialization=safe, max_shard_size=size)
                        if framework == "torch" and is_main:
                            options = {"safe_serialization": safe, "max_shard_size": size}
                            copy.save_pretrained(f"{folder}.variant", variant="mine", **options)


def read(root):
    results, logged = {}, []
    handler = logging.Handler()
    handler.emit = lambda record: logged.append(record.getMessage())
    transformers.logging.add_handler(handler)
    for folder in sorted((root / "ours").iterdir()):
        name, framework, *_ = folder.name.split(".")
        logged.clear()
        model = class_of(name, framework).from_pretrained(folder)
        if framework == "torch":
            model = model.float()
        # Flax's classes say only in the log that tensors were missing or not used.
        complaints = [line for line in logged if "not used" in line or "not initialized" in line]
        results[folder.name] = {
            "outputs": outputs(model, framework).tolist(),
            "complaints": complaints,
        }
    (root / "read.json").write_text(json.dumps(results), "utf-8")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    {"write": write, "read": read}[sys.argv[1]](Path(sys.argv[2]))
