"""Training a byte-level BPE tokenizer, and encoding so that a user's text stays text."""

import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Protocol

from tokenizers import (
    AddedToken,
    Encoding,
    Regex,
    Tokenizer,
    decoders,
    models,
    pre_tokenizers,
    trainers,
)
from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.toolbox.data.files import checked_texts
from helpers.toolbox.data.paragraphs import Paragraph
from helpers.toolbox.editions import gettext
from helpers.toolbox.notices import waiting

QUESTION = "[問題]"  # marks a question in a row of training text
ANSWER = "[答案]"  # marks an answer in a row of training text
END = "<|endoftext|>"  # ends an answer or a text
MARKERS = [QUESTION, ANSWER]
MIN_VOCAB_SIZE = 256 + 1 + len(MARKERS)  # every byte, the EOS token and the markers
# GPT-2's way of cutting text into words always cuts here, so no token reaches across.
SEAM = re.compile(r"(?<=[，。、；：！？])(?=[一-龥])|(?<=[,.;])(?= [A-Za-z])")

# Byte-level tokens are stored with one visible letter for each byte. Printable bytes stand for
# themselves, and the others take the letters from U+0100 on, in order.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF_LETTER = {chr(b): b for b in _PRINTABLE} | {chr(256 + i): b for i, b in enumerate(_OTHERS)}


class Backed(Protocol):
    """A tokenizer of `transformers`, or a `LiteralTokenizer`."""

    @property
    def backend_tokenizer(self) -> Tokenizer: ...


def tokenizer_texts(paragraphs: Sequence[Paragraph]) -> list[str]:
    """What a tokenizer should learn from: each paragraph once, and each question."""
    return [text for p in paragraphs for text in (p.context, *(q.text for q in p.questions))]


def train_tokenizer(texts: Iterable[str], vocab_size: int) -> PreTrainedTokenizerFast:
    """A byte-level BPE of `vocab_size` tokens, or fewer if the text runs out of repeated pairs.

    >>> paragraphs = helpers.read_qa(helpers.sample_path("qa_sample.json"))
    >>> tokenizer = helpers.train_tokenizer(helpers.tokenizer_texts(paragraphs), 500)
    >>> len(tokenizer)
    500
    """
    if not MIN_VOCAB_SIZE <= vocab_size <= 1_000_000:
        raise CourseError(
            f"A vocabulary of {vocab_size} will not do. Choose from {MIN_VOCAB_SIZE} (the bytes, "
            "the EOS token and two markers) to 1,000,000."
        )
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size - len(MARKERS),
        min_frequency=2,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),  # or unseen bytes would vanish
        show_progress=False,
    )
    bpe.train_from_iterator(checked_texts(texts), trainer)
    # One token each, but not "special", so that decoding never hides them.
    bpe.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        bos_token=END,
        eos_token=END,
        pad_token=END,
        clean_up_tokenization_spaces=False,
        model_input_names=["input_ids", "attention_mask"],  # GPT-2 would embed token type 0
    )


def encode(tokenizer: Backed, texts: Sequence[str]) -> list[list[int]]:
    """The ids of each text, with nothing added, padded or cut."""
    return [x.ids for x in encodings(tokenizer, checked_texts(texts), add_special_tokens=False)]


def encodings(
    tokenizer: Backed, texts: Sequence[Any], offsets: bool = False, **options: Any
) -> Iterator[Encoding]:
    """Of texts or pairs, a thousand at a time: an encoding takes far more memory than its ids."""
    backend = tokenizer.backend_tokenizer
    backend.no_padding()  # `transformers` leaves these as its last call had them
    backend.no_truncation()
    encode_batch = backend.encode_batch if offsets else backend.encode_batch_fast
    starts = range(0, len(texts), 1000)
    for start in waiting(starts, gettext("Tokenizing")) if len(starts) > 1 else starts:
        yield from encode_batch(texts[start : start + 1000], **options)


def token_counter(tokenizer: Backed) -> Callable[[str], int]:
    """A text's length in tokens. Where it can, it encodes a clause once, however often it comes."""
    backend = tokenizer.backend_tokenizer
    cutter = backend.pre_tokenizer
    added = [token.content for token in backend.get_added_tokens_decoder().values()]
    is_gpt2s = isinstance(cutter, pre_tokenizers.ByteLevel) and not backend.normalizer
    has_seams = is_gpt2s and cutter.use_regex and not cutter.add_prefix_space
    split = SEAM.split if has_seams and not any(map(SEAM.search, added)) else lambda text: [text]
    encode(tokenizer, [])  # which switches padding off

    @lru_cache(maxsize=2**14)
    def count(clause: str) -> int:
        return len(backend.encode(clause, add_special_tokens=False))

    return lambda text: sum(map(count, split(text)))


def end_token(tokenizer: PreTrainedTokenizerFast) -> str:
    """The token that ends a text. GPT-2s that use BERT's tokenizer end with its separator."""
    token = tokenizer.eos_token or tokenizer.sep_token
    if token is None:
        raise CourseError("This tokenizer has no EOS token. Set its eos_token, or train a new one.")
    return str(token)


def end_id(tokenizer: PreTrainedTokenizerFast) -> int:
    return encode(tokenizer, [end_token(tokenizer)])[0][0]


def start_ids(tokenizer: PreTrainedTokenizerFast) -> list[int]:
    """The token that this tokenizer puts before every text, as Llama's does, or else nothing."""
    return [x for x in tokenizer("a")["input_ids"][:1] if x == tokenizer.bos_token_id]


def token_bytes(tokenizer: PreTrainedTokenizerFast, token_id: int) -> bytes:
    """The bytes that a token stands for, which may be only a part of a character."""
    token = tokenizer.backend_tokenizer.id_to_token(token_id) or ""
    if not is_byte_level(tokenizer) or not set(token) <= BYTE_OF_LETTER.keys():
        return token.encode()
    return bytes(BYTE_OF_LETTER[letter] for letter in token)


def is_byte_level(tokenizer: PreTrainedTokenizerFast) -> bool:
    return isinstance(tokenizer.backend_tokenizer.decoder, decoders.ByteLevel)


# Encoding in which a user's text stays text, whatever control token it spells.

BRACKETED = re.compile(r"<.+>|\[.+\]")
TEXT_MARKERS = (END, *MARKERS)  # what a language model's plain text may write itself


def control_tokens(tokenizer: PreTrainedTokenizerFast) -> dict[int, AddedToken]:
    """The added tokens that give a text its structure, as against those that are more words."""

    def is_control(token: AddedToken) -> bool:
        if token.special or token.content in MARKERS:
            return len(token.content) > 1  # one character has no other spelling
        # Qwen's <think> is not flagged as special. A <url> from `add_tokens` is `normalized`.
        is_word = token.normalized and not tokenizer.chat_template
        return bool(BRACKETED.fullmatch(token.content)) and not is_word

    added = tokenizer.backend_tokenizer.get_added_tokens_decoder()
    return {number: token for number, token in sorted(added.items()) if is_control(token)}


class LiteralTokenizer:
    """A tokenizer's twin, which spells "[SEP]" out as it would any other word.

    To it, each control token has a secret name, which only `control` writes. So a text and the
    tokens around it are still encoded as one string, as the tokenizer itself would have them.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerFast, keep: Collection[str] = ()) -> None:
        """`keep` are the control tokens that a text may write itself."""
        original = tokenizer.backend_tokenizer
        controls = {n: x for n, x in control_tokens(tokenizer).items() if x.content not in keep}
        twin = Tokenizer(original.model)  # shared, so it costs neither time nor memory
        twin.normalizer = original.normalizer
        twin.pre_tokenizer = _keeping_apart(original, [x.content for x in controls.values()])
        twin.post_processor = original.post_processor

        added = dict(sorted(original.get_added_tokens_decoder().items()))
        for number, token in added.items():
            token.special = number in controls
        twin.add_tokens(list(added.values()))  # all of them in order, so that each keeps its id
        twin.encode_special_tokens = True  # which means "as text"

        self.names = {x.content: _add_secret_name(twin, x, original) for x in controls.values()}
        self.true_ids = {twin.token_to_id(self.names[x.content]): n for n, x in controls.items()}
        self.pattern = _any_of(self.names)
        self.backend_tokenizer = twin
        self.tokenizer = tokenizer

    def control(self, text: str) -> str:
        """For text that we or a template wrote: its control tokens will be encoded as such."""
        return self.pattern.sub(lambda match: self.names[match[0]], text)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.restored(ids) for ids in encode(self, texts)]

    def restored(self, ids: list[int]) -> list[int]:
        """The tokenizer's ids for the twin's. They differ only for what `control` wrote."""
        return list(map(self.true_ids.get, ids, ids))


def _add_secret_name(twin: Tokenizer, token: AddedToken, original: Tokenizer) -> str:
    while True:
        name = f"<{secrets.token_hex(8)}>"
        options = {"lstrip": token.lstrip, "rstrip": token.rstrip, "normalized": False}
        twin.add_tokens([AddedToken(name, **options)])
        # New ids begin at the number of tokens. Where a vocabulary has gaps, those are taken.
        number = twin.token_to_id(name)
        if number is not None and original.id_to_token(number) is None:
            return name


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    longest_first = sorted(texts, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _keeping_apart(backend: Tokenizer, controls: list[str]) -> Any:
    """The pre-tokenizer, with a cut inside each control token that the model would get whole.

    XLM-R's model has "</s>" among its pieces. This comes after the normalizer, so it cuts what
    was typed in full-width characters too.
    """
    cutter = backend.pre_tokenizer

    def stays_whole(token: str) -> bool:
        return not cutter or any(token in word for word, _ in cutter.pre_tokenize_str(token))

    pieces = [x for x in controls if backend.model.token_to_id(x) is not None and stays_whole(x)]
    if not pieces:
        return cutter
    ends = Regex("|".join(f"{re.escape(x[:-1])}(?={re.escape(x[-1])})" for x in pieces))
    cut = pre_tokenizers.Split(ends, "merged_with_previous")
    return pre_tokenizers.Sequence([cutter, cut]) if cutter else cut
