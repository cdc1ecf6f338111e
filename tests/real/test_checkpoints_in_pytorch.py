"""What we write, in `transformers` 5; and the memory that loading a real model takes."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import helpers
from tests.support import FIXTURES, fixture_folder


@pytest.mark.parametrize("name", ["gpt2", "bert"])
@pytest.mark.parametrize("format", ["safetensors", "pytorch"])
@pytest.mark.parametrize("size", ["60KB", "5GB"])
def test_transformers_loads_every_tensor(name, format, size, tmp_path):
    expected = json.loads((FIXTURES / f"{name}_expected.json").read_text("utf-8"))
    keys = ("input_ids", "attention_mask", "token_type_ids")
    inputs = {key: torch.tensor(expected[key]) for key in keys if expected[key]}
    options, real = {"format": format, "max_shard_size": size}, inputs["attention_mask"].bool()
    for folder in (
        helpers.save_model(helpers.load_model(FIXTURES / name), tmp_path / "saved", **options),
        helpers.convert(fixture_folder(name, "flax"), tmp_path / "from flax", **options),
        helpers.convert(fixture_folder(name, "tf"), tmp_path / "from tf", **options),
    ):
        kind = getattr(
            transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0]
        )
        model, info = kind.from_pretrained(folder, output_loading_info=True)
        assert not any(info.values()), info
        ours, theirs = model(**inputs).logits.detach(), torch.tensor(expected["logits"])
        rows = real if name == "gpt2" else slice(None)
        np.testing.assert_allclose(ours[rows], theirs[rows], atol=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_loading_gpt2_adds_at_most_the_model_and_two_shards():
    script = FIXTURES.parents[1] / "benchmarks" / "checkpoints.py"
    done = subprocess.run([sys.executable, script, "--json"], capture_output=True, check=True)
    results = json.loads(done.stdout)
    assert len(results) == 4
    for result in results.values():
        assert 497 < result["load MB"] < 498 + 2 * 100, results
