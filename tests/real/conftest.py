import jax
import pytest
from huggingface_hub import hf_hub_download, list_repo_files, model_info
from huggingface_hub.errors import HfHubHTTPError

from helpers.toolbox.hub.find import SETTINGS_FILES, TOKENIZER_FILES

HUB_MODELS = (
    "distilbert/distilgpt2",
    "openai-community/gpt2",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-chinese",
    "google-bert/bert-base-uncased",
    "google/bert_uncased_L-2_H-128_A-2",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
)


@pytest.fixture(scope="session", autouse=True)
def cached_where_unlisted():
    """Some mirrors serve a model's files but not their list. We then load it from the cache."""
    wanted = {*SETTINGS_FILES, *TOKENIZER_FILES, "README.md", "model.safetensors"}
    for name in HUB_MODELS:
        info = model_info(name, revision="main")
        try:
            list_repo_files(name, revision=info.sha)
        except HfHubHTTPError:
            for file in wanted & {x.rfilename for x in info.siblings}:
                hf_hub_download(name, file, revision=info.sha)


@pytest.fixture(autouse=True)
def optimised_only_for_real_models(request):
    """Tiny models take far longer to compile than to run. Real ones compile as for a reader."""
    jax.config.update("jax_disable_most_optimizations", "hub_models" not in request.node.name)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
