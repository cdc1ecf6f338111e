"""Accuracy of our classifiers, and of PyTorch's with the same settings. See docs/results.md."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import helpers
from helpers.toolbox.data.examples import split_by_label
from helpers.toolbox.folders import data_folder


class Recipe(NamedTuple):
    name: str
    epochs: int
    rate: float
    batch_size: int = 32
    max_length: int = 128
    sets: tuple[str, ...] = ("sst2", "sst5", "mrpc")


RECIPES = {
    "small": Recipe("google/bert_uncased_L-2_H-128_A-2", 3, 3e-4),
    "minilm": Recipe("sentence-transformers/all-MiniLM-L6-v2", 1, 1e-4),
    "chinese": Recipe("google-bert/bert-base-chinese", 1, 5e-5, 16, 64, ("waimai",)),
}
SETS = {  # in COURSE_DATA: to train on, and to score
    "sst2": ("sst2/train.tsv", "sst2/dev.tsv"),
    "sst5": ("sst5/sst_train.txt", "sst5/sst_dev.txt"),
    "mrpc": ("mrpc/msr_paraphrase_train.txt", "mrpc/msr_paraphrase_test.txt"),
}
Predict = Callable[[Any], np.ndarray]  # a data set -> its logits


def sixth(start: int) -> Any:
    reviews = helpers.read_labelled(data_folder() / "waimai/waimai_10k.csv")
    return reviews.select(range(start, len(reviews), 6))


def read(task: str, seed: int) -> tuple[Any, dict[str, Any]]:
    """The examples to train on, and the sets to score."""
    if task in SETS:
        train, scored = (helpers.read_labelled(data_folder() / file) for file in SETS[task])
        return train, {task: scored}
    # waimai has no split. A tenth of one sixth is held out.
    train, held_out = split_by_label(sixth(0), 0.1, seed=seed)
    return train, {"held out": held_out, "another sixth": sixth(3)}


def ours(recipe: Recipe, train: Any, steps: int, seed: int, in_buckets: bool) -> Predict:
    model = helpers.load_model(recipe.name, labels=train.features["label"].names, seed=seed)
    tokenizer = helpers.load_tokenizer(recipe.name)
    examples = helpers.encode_examples(train, tokenizer, recipe.max_length)
    batching = helpers.grouped_batches if in_buckets else helpers.packed_batches
    batches = batching(examples, recipe.batch_size, seed)
    optimizer = helpers.make_optimizer(recipe.rate, steps)
    run = helpers.train(model, helpers.classifier_loss, batches, optimizer, steps, seed=seed)
    return lambda data: helpers.predict(
        run.model, helpers.encode_examples(data, tokenizer, recipe.max_length)
    )


def pytorch(recipe: Recipe, train: Any, steps: int, seed: int) -> Predict:
    """The usual loop: shuffled batches, each padded to its longest row."""
    import torch
    import transformers

    torch.manual_seed(seed)
    classes = train.features["label"].num_classes
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        recipe.name, num_labels=classes
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.name)

    def collate(rows: list[dict[str, Any]]) -> Any:
        texts = [[row[column] for row in rows] for column in rows[0] if column != "label"]
        options = {"padding": True, "truncation": True, "max_length": recipe.max_length}
        labels = torch.tensor([row["label"] for row in rows])
        return {**tokenizer(*texts, **options, return_tensors="pt"), "labels": labels}

    matrices, rest = ([p for p in model.parameters() if p.ndim == n] for n in (2, 1))
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": rest, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, recipe.rate, betas=(0.9, 0.98))
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    loader = torch.utils.data.DataLoader(train, recipe.batch_size, shuffle=True, collate_fn=collate)
    model.train()
    for _ in range(steps // len(loader)):
        for batch in loader:
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
    model.eval()

    @torch.no_grad()
    def predict(data: Any) -> np.ndarray:
        batches = torch.utils.data.DataLoader(data, recipe.batch_size, collate_fn=collate)
        return torch.cat([model(**batch).logits for batch in batches]).numpy()

    return predict


def luck_of_the_draw(draws: int) -> None:
    """How hard each seed's held-out reviews are, for one model that has seen none of them."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    model = make_pipeline(
        TfidfVectorizer(analyzer="char", ngram_range=(1, 2)), LogisticRegression(C=10)
    )
    model.fit(*sixth(1)[:].values())
    first = sixth(0)
    parts = (split_by_label(first, 0.1, seed=seed)[1] for seed in range(draws))
    scores = np.array([100 * model.score(*part[:].values()) for part in parts])
    print(f"Seeds 0 to 2: {scores[:3]}. Of {draws}: mean {scores.mean():.1f}, ", end="")
    print(f"deviation {scores.std():.1f}, from {scores.min()} to {scores.max()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=RECIPES)
    parser.add_argument("--sets", nargs="+", choices=[*SETS, "waimai"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--pytorch", action="store_true", help="run PyTorch in place of ours")
    parser.add_argument("--buckets", action="store_true", help="as lesson 5 does, and not packed")
    parser.add_argument("--draws", type=int, help="only compare this many of waimai's splits")
    options = parser.parse_args()
    if options.draws:
        return luck_of_the_draw(options.draws)
    helpers.setup(simulate=False)
    recipe = RECIPES[options.model]
    who = "pytorch" if options.pytorch else "ours"
    side = pytorch if options.pytorch else partial(ours, in_buckets=options.buckets)
    for task in options.sets or recipe.sets:
        for seed in options.seeds:
            start, (train, scored) = time.perf_counter(), read(task, seed)
            steps = recipe.epochs * math.ceil(len(train) / recipe.batch_size)
            predict, names = side(recipe, train, steps, seed), train.features["label"].names
            for name, data in scored.items():
                scores = helpers.score_labels(data[:]["label"], predict(data).argmax(axis=1), names)
                minutes = (time.perf_counter() - start) / 60
                print(f"{who}, {name}, seed {seed}: {scores}, {minutes:.1f} min")


if __name__ == "__main__":
    main()
