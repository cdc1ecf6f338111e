"""What training starts from: its first weights and its tokenizer."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flax import nnx
from transformers import BertConfig, BertTokenizer, GPT2Config, PreTrainedTokenizerFast, Qwen3Config

from helpers._errors import CourseError
from helpers.bert import Bert
from helpers.gpt2 import GPT2
from helpers.llama import Llama
from helpers.lora import add_lora
from helpers.toolbox.data.chats import Chat, opening_of
from helpers.toolbox.data.files import checked_texts
from helpers.toolbox.data.tokenizing import QUESTION, encode, end_id, train_tokenizer
from helpers.toolbox.devices import Devices, compute_dtype, say
from helpers.toolbox.folders import PathLike, output_folder, sample_path
from helpers.toolbox.hub.architectures import TEXT_CLASSIFICATION, TEXT_GENERATION, architecture_of
from helpers.toolbox.hub.card import our_cards_in
from helpers.toolbox.hub.find import short_name
from helpers.toolbox.hub.load import load_config, load_model, load_tokenizer
from helpers.toolbox.hub.save import save_model
from helpers.toolbox.hub.vocabulary import (
    check_fit,
    ending_also_at,
    swap_vocabulary,
    vocabulary_options,
)
from helpers.toolbox.options import STARTS
from helpers.toolbox.sizes import SIZES, Size

CHINESE_BERT = "google-bert/bert-base-chinese"
ENGLISH_BERT = "google-bert/bert-base-uncased"
SAMPLES = "reviews_sample.csv", "pairs_sample.tsv", "travel_zh_sample.csv"
CHAT_TEMPLATE = (
    "{% for x in messages %}<|im_start|>{{ x.role }}\n{{ x.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def base_model(size: Size) -> str:
    """DistilGPT-2's name. At `tiny`, the folder of a small untrained stand-in, made here."""
    if size.name != "tiny":
        return "distilbert/distilgpt2"
    tokenizer = train_tokenizer([sample_path("pirate_sample.txt").read_text("utf-8")], 400)
    config = GPT2Config(n_layer=2, n_embd=32, n_head=4, n_positions=512)
    config.update(vocabulary_options(config, tokenizer))
    model = GPT2(config, rngs=nnx.Rngs(0))
    folder = output_folder() / "tiny" / "untrained-stand-in"
    return str(save_model(model, folder, tokenizer=tokenizer))


def base_chat_model(size: Size) -> str:
    """The name of the size's chat model. At `tiny`, the folder of a small untrained Qwen 3."""
    if size.chat.model:
        return size.chat.model
    text = sample_path("reviews_sample.csv").read_text("utf-8")
    tokenizer = train_tokenizer([text, "user\nassistant\npositive\nnegative\n" * 2], 512)
    tokenizer.add_special_tokens({"bos_token": "<|im_start|>", "eos_token": "<|im_end|>"})
    tokenizer.chat_template = CHAT_TEMPLATE
    options: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    options |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    # LoRA leaves the output layer as it is, so that has to tell tokens apart from the start.
    options |= {"initializer_range": 0.2, "tie_word_embeddings": True}
    config = Qwen3Config(max_position_embeddings=1024, **options)
    config.update(vocabulary_options(config, tokenizer))
    model = Llama(config, rngs=nnx.Rngs(0))
    folder = output_folder() / "tiny" / "untrained-chat"
    return str(save_model(model, folder, tokenizer=tokenizer))


def base_bert(size: Size, texts: Sequence[str] = ()) -> str:
    """The name of the size's BERT; or, given `texts` of your own, of one that suits them.

    At `tiny` it is the folder of a small untrained stand-in, made here.
    """
    name = size.classifier.own_data_model if texts else size.classifier.model
    if name is None:
        return _make_stand_in()
    return CHINESE_BERT if is_chinese(texts) else name


def reading_bert(size: Size, texts: Sequence[str]) -> str:
    """The BERT that learns to answer questions about these texts. At `tiny`, the stand-in."""
    if size.name == "tiny":
        return _make_stand_in(["qa_sample.json", "reviews_sample.csv"], "untrained-reader")
    return CHINESE_BERT if is_chinese(texts) else ENGLISH_BERT


def documents_stand_in() -> str:
    """For `tiny`: an untrained reader that knows the characters of the sample documents too."""
    names = [f"documents_zh/{file.name}" for file in sample_path("documents_zh").iterdir()]
    return _make_stand_in(["qa_sample.json", *names], "untrained-documents-reader")


def _make_stand_in(samples: Sequence[str] = SAMPLES, name: str = "untrained-bert") -> str:
    text = " ".join(sample_path(file).read_text("utf-8") for file in samples).lower()
    letters = sorted(set(text + "".join(map(chr, range(33, 127)))) - set(" \t\n"))
    words = sorted(set(re.findall("[a-z]{2,}", text)))
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words]
    tokens += [f"##{letter}" for letter in letters if letter.isascii()]
    tokenizer = BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
    config = BertConfig(hidden_size=32, num_attention_heads=2, intermediate_size=64)
    config.update({"vocab_size": len(tokens), "num_hidden_layers": 1})
    folder = output_folder() / "tiny" / name
    return str(save_model(Bert(config, rngs=nnx.Rngs(0)), folder, tokenizer=tokenizer))


def choose_start(base: PathLike, texts: Sequence[str], may_be_own: bool) -> str:
    """A model keeps its tokenizer if that suits the text, or if the course has saved the two."""
    folder = Path(base).expanduser()
    tokenizer = load_tokenizer(base)
    some = [text[:2000] for text in texts[:: 1 + len(texts) // 500]]
    ids = [x for row in encode(tokenizer, some) for x in row]
    known = len(ids) - ids.count(tokenizer.unk_token_id)
    # GPT-2 gets over 4 bytes of English into a token, and under 1.5 of Chinese.
    suits = known >= 0.95 * len(ids) and len("".join(some).encode()) >= 2 * len(ids)
    if suits or (may_be_own and (our_cards_in(folder) or QUESTION in tokenizer.get_added_vocab())):
        return "same-tokenizer"
    say(
        f"The tokenizer of {short_name(base)} does not suit this text, so a new one is trained. "
        "To keep it, add --start same-tokenizer."
    )
    return "new-tokenizer"


def starting_point(
    start: str,
    base: PathLike,
    texts: Sequence[str],
    vocab_size: int,
    *,
    seed: int = 0,
) -> tuple[Any, PreTrainedTokenizerFast]:
    """A model and its tokenizer for one of the three `STARTS`. A new one learns from `texts`."""

    def new_tokenizer() -> PreTrainedTokenizerFast:
        if sum(map(len, texts)) > 300_000:
            say("Training the tokenizer, which takes a few seconds.")
        return train_tokenizer(texts, vocab_size)

    if start not in STARTS:
        raise CourseError(f"There is no start {start!r}. Choose {', '.join(STARTS)}.")
    if start == "scratch":
        tokenizer = new_tokenizer()
        config = load_config(base, TEXT_GENERATION)
        config.update(vocabulary_options(config, tokenizer))
        return architecture_of(config).plain.model_class(config, rngs=nnx.Rngs(seed)), tokenizer
    old = load_tokenizer(base)
    if start == "same-tokenizer":
        # Generation has to stop at the token that ends our rows, whatever the config had.
        ends = load_config(base, TEXT_GENERATION).eos_token_id
        is_listed = isinstance(ends, list) and end_id(old) in ends
        model = load_model(base, eos_token_id=ends if is_listed else end_id(old))
        check_fit(model.config, old)
        return model, old
    model = load_model(base)
    tokenizer = new_tokenizer()
    return swap_vocabulary(model, old, tokenizer), tokenizer


def load_classifier(base: PathLike, labels: list[str], has_pairs: bool, seed: int) -> Any:
    """A classifier that already has these classes keeps what its head has learned."""
    config = load_config(base)
    head = architecture_of(config).heads.get((config.architectures or [""])[0])
    has_head = (
        head is not None
        and head.task == TEXT_CLASSIFICATION
        and [name for _, name in sorted(config.id2label.items())] == labels
        and config.problem_type in (None, "single_label_classification")
    )
    new_labels = None if has_head else labels
    return load_model(base, labels=new_labels, seed=seed, report=say, text_pairs=has_pairs)


def chat_model_for(size: Size, chats: Sequence[Chat]) -> str:
    if size.name == "laptop" and is_chinese([opening_of(chat) for chat in chats]):
        say(f"{size.chat.model} knows little Chinese, so a larger and slower model is taken.")
        size = SIZES["full"]
    return base_chat_model(size)


def load_chat_model(
    base: PathLike, end_id: int, rank: int, seed: int, dtype: str | None, devices: Devices
) -> tuple[Any, Any]:
    """A model that stops at `end_id`, with LoRA unless `rank` is 0, and what of it to train."""
    config = load_config(base)
    changes = ending_also_at(config, end_id)
    if not rank:
        return load_model(base, **changes), nnx.Param
    # Frozen weights stay in bfloat16 if they are stored and multiplied in it, so nothing is lost.
    dtypes = config.dtype, dtype or compute_dtype(devices)
    is_bfloat16 = all("bfloat16" in str(x) for x in dtypes)
    model = load_model(base, param_dtype="bfloat16" if is_bfloat16 else "float32", **changes)
    return add_lora(model, rank, seed=seed), nnx.LoRAParam


# Which language some texts are in, as far as their script or their commonest words tell.

ENGLISH = re.compile("the|and|of|to|is|it|that|was|this|with|for|not|but|you|are|have|what", re.I)


def is_chinese(texts: Sequence[str]) -> bool:
    return language_of(texts) == "zh"


def language_of(texts: Sequence[str]) -> str | None:
    """The Hub's code for Chinese, Japanese, Korean or English. None for any other."""
    some = " ".join(text[:200] for text in checked_texts(texts)[:: 1 + len(texts) // 1000])
    characters = re.findall("[一-鿿]", some)
    words = re.findall(r"[^\W\d一-鿿]+", some)
    kana, hangul = (len(re.findall(script, some)) for script in ("[ぁ-ヿ]", "[가-힣]"))
    # A Chinese character says about as much as a word. Japanese uses them too, among its kana.
    if len(characters) > len(words) + kana:
        return "zh"
    if max(kana, hangul) > len(words):
        return "ja" if kana > hangul else "ko"
    return "en" if sum(bool(ENGLISH.fullmatch(x)) for x in words) > len(words) / 12 else None
