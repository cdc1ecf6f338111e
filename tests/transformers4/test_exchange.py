"""Folders to and from `transformers` 4.57, which runs as peer.py. Values decide, not log lines."""

import json
import os
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import helpers

IDS = np.array([[5, 1, 9, 3, 7, 2]])
FRAMEWORKS = {"safetensors": "torch", "pytorch": "torch", "flax": "flax", "tf": "tf"}
RUN_BY_US = ["GPT2LMHeadModel", "BertForSequenceClassification", "BertModel"]


def peer(command, root):
    arguments = [os.environ["TRANSFORMERS4_PYTHON"], Path(__file__).with_name("peer.py")]
    variables = {k: v for k, v in os.environ.items() if not k.startswith(("JAX_", "TRANSFORMERS_"))}
    variables |= {"HF_HUB_OFFLINE": "1", "JAX_PLATFORMS": "cpu"}
    done = subprocess.run(
        [*arguments, command, root], env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exchange")
    peer("write", folder)
    return folder


def original_of(root, folder_name):
    name, _, _, kind, *_ = folder_name.split(".")
    return root / "originals" / f"{name}.{kind}"


def test_whatever_it_writes_converts_to_the_original_tensors_and_loads(root, tmp_path):
    folders = sorted((root / "theirs").iterdir())
    assert len(folders) > 150
    for folder in folders:
        name, _, dtype, kind, *_ = folder.name.split(".")
        original = original_of(root, folder.name)
        expected = torch.load(original / "pytorch_model.bin", weights_only=True)
        copies = ("lm_head.", "cls.predictions.decoder.") if kind == "tied" else ()
        expected = {k: v.numpy() for k, v in expected.items() if not k.startswith(copies)}
        tensors = load_file(helpers.convert(folder, tmp_path) / "model.safetensors")
        assert tensors.keys() == expected.keys(), folder.name
        for key, tensor in tensors.items():
            assert tensor.dtype == jnp.dtype(dtype), (folder.name, key)
            assert np.array_equal(tensor, expected[key].astype(dtype)), (folder.name, key)

        output = helpers.load_model(folder, report=lambda _: None)(IDS)
        if name in RUN_BY_US:
            np.testing.assert_allclose(
                np.ravel(output[0] if name == "BertModel" else output),
                np.load(original / "outputs.npy"),
                atol={"float32": 1e-5, "float16": 1e-2, "bfloat16": 1e-1}[dtype],
                err_msg=folder.name,
            )


def test_it_reads_whatever_we_write(root):
    for original in sorted((root / "originals").iterdir()):
        name, kind = original.name.split(".")
        for format, framework in FRAMEWORKS.items():
            if not any((root / "theirs").glob(f"{name}.{framework}.*.{kind}.*")):
                continue  # it has no such class
            for size in (10**9, 700):
                out = root / "ours" / f"{name}.{framework}.float32.{kind}.{format}.{size}"
                options = {"format": format, "max_shard_size": size}
                helpers.convert(original, f"{out}.converted", **options)
                if name in RUN_BY_US:
                    helpers.save_model(helpers.load_model(original), f"{out}.saved", **options)
            for dtype in ("float16", "bfloat16") if name in RUN_BY_US[:2] else ():
                for half in (root / "theirs").glob(f"{name}.flax.{dtype}.{kind}.False.700"):
                    out = root / "ours" / f"{name}.{framework}.{dtype}.{kind}.{format}"
                    helpers.convert(half, out, format=format)

    # To show that the checks below can fail: one folder lacks a tensor.
    broken = root / "ours" / "BertModel.torch.float32.tied.broken"
    helpers.convert(root / "originals" / "BertModel.tied", broken)
    tensors = load_file(broken / "model.safetensors")
    del tensors["embeddings.LayerNorm.bias"]
    save_file(tensors, broken / "model.safetensors", metadata={"format": "pt"})

    peer("read", root)
    results = json.loads((root / "read.json").read_text("utf-8"))
    assert len(results) > 100
    for folder, result in results.items():
        error = np.abs(result["outputs"] - np.load(original_of(root, folder) / "outputs.npy")).max()
        limit = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 1e-1}[folder.split(".")[2]]
        is_whole = folder != broken.name
        assert (error < limit, not result["complaints"]) == (is_whole, is_whole), (folder, result)
