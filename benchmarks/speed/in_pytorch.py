"""A worker: `transformers` on PyTorch, with SDPA and fused AdamW. Its batches come ready-made."""

from contextlib import nullcontext
from typing import Any

import profiles
import torch
import transformers
from turns import Clock, job


def main(
    model: str,
    batches: list[Any],
    rates: list[float],
    dropout: bool,
    compiled: bool = False,
    profile: bool = False,
    adapter: str = "",
    frozen: int | None = None,
    dtype: str = "float32",
) -> None:
    options: dict[str, Any] = {"attn_implementation": "sdpa", "dtype": torch.float32}
    if adapter:
        import peft

        base = transformers.AutoModelForCausalLM.from_pretrained(model, use_cache=False, **options)
        network = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True)
    elif frozen is not None:
        network = transformers.BertForQuestionAnswering.from_pretrained(model, **options)
        network.bert.embeddings.requires_grad_(False)
        network.bert.encoder.layer[:frozen].requires_grad_(False)
    elif "attention_mask" in batches[0]:
        network = transformers.AutoModelForSequenceClassification.from_pretrained(model, **options)
    else:
        network = transformers.GPT2LMHeadModel.from_pretrained(model, use_cache=False, **options)
    batches = [{name: torch.tensor(x) for name, x in batch.items()} for batch in batches]
    trained = [p for p in network.train(dropout).parameters() if p.requires_grad]
    matrices, vectors = ([p for p in trained if p.ndim == n] for n in (2, 1))
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": vectors, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)

    def loss_of(batch: Any) -> torch.Tensor:  # only the loss, so that the logits can be freed
        with torch.autocast("cpu", torch.bfloat16, enabled=dtype == "bfloat16"):
            return network(**batch).loss

    loss_of, clock = torch.compile(loss_of) if compiled else loss_of, Clock()
    splits = clock.notes["splits"] = []
    for batch, rate in zip(batches, rates, strict=True):
        for group in optimizer.param_groups:
            group["lr"] = rate
        with profiles.in_pytorch(splits) if profile else nullcontext():
            (loss := loss_of(batch)).backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        clock.tick(loss.item())


if __name__ == "__main__":
    main(**job())
