"""`fetch`, from a Hub on the loopback, and then the same loads with no Hub at all."""

import shutil
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

import helpers
from helpers.toolbox.commands import fetch
from helpers.toolbox.hub import find
from helpers.toolbox.sizes import SIZES
from helpers.toolbox.tasks import starts
from tests.support import assert_same_weights, contents, defined_in_lesson, main
from tests.toolbox.hub.mock_hub import hub

__all__ = ["hub"]  # a fixture

NAME = "distilbert/distilgpt2"
TEMPLATES = {"default": "{{ messages }}", "tool_use": "{{ tools }}"}


@pytest.fixture
def online(hub, tmp_path, monkeypatch, model, tokenizer):
    monkeypatch.setattr(tokenizer, "chat_template", TEMPLATES)
    options = {"tokenizer": tokenizer, "max_shard_size": "30KB"}
    hub.models[NAME] = {"main": helpers.save_model(model, tmp_path / "served", **options)}
    return hub


def test_a_fetched_model_loads_from_a_copy_of_the_folder_with_no_hub(
    online, tmp_path, monkeypatch, model, tokenizer
):
    fetch.fetch_model(NAME)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("COURSE_DATA", str((tmp_path / "data").rename(tmp_path / "USB stick")))
    assert_same_weights(helpers.load_model(NAME), model)
    assert helpers.load_tokenizer(NAME).encode("臺灣") == tokenizer.encode("臺灣")
    assert helpers.load_tokenizer(NAME).chat_template == TEMPLATES
    with pytest.raises(helpers.CourseError, match="helpers fetch"):
        helpers.load_model("openai-community/gpt2")


def test_fetching_again_checks_what_is_there(online):
    fetch.fetch_model(NAME)
    shard = min(find.fetched_folder(NAME).glob("*.safetensors"))
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(helpers.CourseError, match=r"cut off.*afresh, delete"):
        fetch.fetch_model(NAME)


def test_a_fetch_that_fails_leaves_no_half_model(online, tmp_path, monkeypatch):
    copy = shutil.copyfile

    def fill_the_disk(source, target):
        copy(source, target)
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fetch.fetch_model(NAME)
    assert contents(tmp_path / "data") == {}


def test_the_command_goes_on_after_a_failure_and_lists_what_is_missing(
    online, monkeypatch, server, capsys
):
    server.status = 404
    monkeypatch.setattr("helpers.toolbox.data.lesson_data.URL", server.url)
    monkeypatch.setattr("helpers.toolbox.data.lesson_data.POEMS_URL", server.url)
    monkeypatch.setattr(fetch, "fetch_labelled", lambda name: None)
    assert main(["fetch", "--size", "laptop"]) == 1
    out, error = capsys.readouterr()
    assert f"ready    {NAME}" in out and "MISSING  DRCD, dev split" in out
    assert "MISSING  the Tang poems" in out
    assert "google-bert/bert-base-chinese" in error and NAME not in error


@pytest.mark.parametrize("size", ["laptop", "full"])
def test_every_model_that_a_default_chooses_is_fetched(size, monkeypatch):
    fetched = set()
    monkeypatch.setattr(fetch, "fetch_model", fetched.add)
    monkeypatch.setattr(fetch, "fetch_labelled", lambda name: None)
    monkeypatch.setattr(fetch, "fetch_drcd", lambda split: None)
    monkeypatch.setattr(fetch, "fetch_poems", lambda: None)
    assert main(["fetch", "--size", size]) == 0
    chosen = {starts.base_model(SIZES[size]), starts.base_chat_model(SIZES[size])}
    for texts in ([], ["Where is the station?"], ["請問車站在哪裡"]):
        chosen |= {starts.base_bert(SIZES[size], texts), starts.reading_bert(SIZES[size], texts)}
    if size == "full":
        course = SimpleNamespace(size=SIZES[size])
        chosen |= {defined_in_lesson(x, "source", course=course).source for x in ("12", "13")}
    chosen.add("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")  # lesson 10b's
    assert fetched == chosen | {"HuggingFaceTB/SmolLM2-135M-Instruct"}  # lesson 11a's, at any size
