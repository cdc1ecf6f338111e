"""A worker: TRL's `DPOTrainer` with peft, in float32, and without recomputing its layers."""

import tempfile
from typing import Any

import datasets
import peft
import torch
import transformers
import trl
from turns import Clock, job


class Trainer(trl.DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset  # it has its tokens already


class Ticking(transformers.TrainerCallback):
    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.clock = Clock()

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        self.clock.tick(logs["loss"])


def main(model: str, adapter: str, batch: list[Any], rates: list[float]) -> None:
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    network = peft.PeftModel.from_pretrained(base, adapter, is_trainable=True)
    trained = [p for p in network.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1.0, betas=(0.9, 0.98), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, [*rates, 0.0].__getitem__)
    with tempfile.TemporaryDirectory() as folder:
        options = trl.DPOConfig(
            folder,
            per_device_train_batch_size=len(batch),
            max_steps=len(rates),
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        Trainer(
            network,
            args=options,
            train_dataset=datasets.Dataset.from_list(batch),
            processing_class=transformers.AutoTokenizer.from_pretrained(model),
            optimizers=(optimizer, schedule),
            callbacks=[Ticking()],
        ).train()


if __name__ == "__main__":
    main(**job())
