"""How GPT-2's tensors are named in files. Its linear layers are stored [in, out], as in Flax."""

import re

TRANSPOSED = False
TIED = {"lm_head.weight": "transformer.wte.weight"}  # one tensor, if the config ties them
PREFIX = "transformer."  # which these layers have in a model with a head
BODY = ("h.", "wte.", "wpe.", "ln_f.")


def layer_name(path: tuple[str, ...]) -> str:
    """("h", "0", "ln_1") is stored as transformer.h.0.ln_1."""
    return ".".join(path if path[0] == "lm_head" else ["transformer", *path])


def standard_name(name: str) -> str | None:
    """One spelling for all of a tensor's names, or None for the masks that older files keep."""
    if re.search(r"\.attn\.(masked_)?bias$", name):
        return None
    return PREFIX + name if name.startswith(BODY) else name
