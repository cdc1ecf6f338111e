"""A reader that never declines, trained by us or PyTorch on the same batches: docs/results.md."""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from typing import Any

import helpers
from helpers.toolbox.data.paragraphs import first_questions
from helpers.toolbox.sizes import AnswererSize
from helpers.toolbox.tasks.qa import above_layer
from helpers.toolbox.tasks.starts import CHINESE_BERT


def ours(model: Any, batch_at: Any, recipe: AnswererSize, seed: int) -> Any:
    optimizer = helpers.make_optimizer(recipe.learning_rate, recipe.max_steps)
    options = {"dropout": recipe.dropout, "trainable": above_layer(recipe.frozen_layers)}
    job = model, helpers.span_loss, batch_at, optimizer, recipe.max_steps
    return helpers.train(*job, seed=seed, **options).model


def pytorch(model: Any, batch_at: Any, recipe: AnswererSize, seed: int) -> Any:
    """Its own head, loss, optimizer and schedule. Our code only reads and scores the result."""
    import torch
    import transformers

    torch.manual_seed(seed)
    theirs = transformers.BertForQuestionAnswering.from_pretrained(
        CHINESE_BERT, num_hidden_layers=model.config.num_hidden_layers
    ).train(recipe.dropout)
    if recipe.frozen_layers is not None:
        theirs.bert.embeddings.requires_grad_(False)
        theirs.bert.encoder.layer[: recipe.frozen_layers].requires_grad_(False)
    trained, steps = [p for p in theirs.parameters() if p.requires_grad], recipe.max_steps
    matrices, rest = ([p for p in trained if p.ndim == n] for n in (2, 1))
    groups = [{"params": matrices, "weight_decay": 0.01}, {"params": rest, "weight_decay": 0}]
    optimizer = torch.optim.AdamW(groups, recipe.learning_rate, betas=(0.9, 0.98), fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for step in range(steps):
        batch = {name: torch.tensor(x).long() for name, x in batch_at(step).items()}
        batch.pop("weights")
        targets = {"start_positions": batch.pop("starts"), "end_positions": batch.pop("ends")}
        theirs(**batch, **targets).loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    with tempfile.TemporaryDirectory() as folder:
        theirs.save_pretrained(folder)
        return helpers.load_model(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("crop", "layers", "frozen-layers", "batch-size", "max-steps", "max-length"):
        parser.add_argument(f"--{name}", type=int, default=argparse.SUPPRESS)
    parser.add_argument("--learning-rate", type=float, default=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pytorch", action="store_true", help="run PyTorch in place of ours")
    tuning = "score N questions of other articles, which are then not trained on"
    parser.add_argument("--tuning", type=int, metavar="N", help=tuning)
    changes, size = vars(parser.parse_args()), helpers.setup("laptop").size
    seed, count, side = changes.pop("seed"), changes.pop("tuning"), changes.pop("pytorch")
    recipe, side = replace(size.answerer, **changes), pytorch if side else ours

    train, scored = helpers.load_drcd(size).split()
    if count:  # a recipe that is chosen on the held-out articles would be flattered by them
        train, others = helpers.split_by_article(train, 0.15)
        scored = first_questions([replace(p, questions=p.questions[:1]) for p in others], count)
    tokenizer = helpers.load_tokenizer(CHINESE_BERT)
    options = {"task": "question-answering", "num_hidden_layers": recipe.layers, "seed": seed}
    model = helpers.load_model(CHINESE_BERT, report=lambda _: None, **options)
    length, crop = recipe.crop or recipe.max_length, bool(recipe.crop)
    windows = helpers.training_windows(train, tokenizer, length, crop=crop, seed=seed)

    start = time.perf_counter()
    model = side(model, helpers.shuffled_batches(windows, recipe.batch_size, seed), recipe, seed)
    trained = time.perf_counter()
    answers = helpers.answer_questions(model, tokenizer, scored, block_size=recipe.max_length)
    print(
        f"{side.__name__}, seed {seed}, {changes}: {helpers.score_answers(scored, answers)}; "
        f"{(trained - start) / 60:.1f} min to train, {(time.perf_counter() - trained) / 60:.1f} to "
        f"score, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB"
    )


if __name__ == "__main__":
    main()
