"""Which language some texts are in, as far as their script or their commonest words tell."""

import re
from collections.abc import Sequence

from helpers.toolbox.data.fields import checked_texts

ENGLISH = re.compile("the|and|of|to|is|it|that|was|this|with|for|not|but|you|are|have|what", re.I)


def is_chinese(texts: Sequence[str]) -> bool:
    return language_of(texts) == "zh"


def language_of(texts: Sequence[str]) -> str | None:
    """The Hub's code for Chinese, Japanese, Korean or English. None for any other."""
    some = " ".join(text[:200] for text in checked_texts(texts)[:: 1 + len(texts) // 1000])
    characters, words = re.findall("[一-鿿]", some), re.findall(r"[^\W\d一-鿿]+", some)
    kana, hangul = (len(re.findall(script, some)) for script in ("[ぁ-ヿ]", "[가-힣]"))
    # A Chinese character says about as much as a word. Japanese uses them too, among its kana.
    if len(characters) > len(words) + kana:
        return "zh"
    if max(kana, hangul) > len(words):
        return "ja" if kana > hangul else "ko"
    return "en" if sum(bool(ENGLISH.fullmatch(x)) for x in words) > len(words) / 12 else None
