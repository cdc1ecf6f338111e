"""What a task hands over, and the one function that trains, scores and saves it."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import jax
from flax import nnx
from transformers import PreTrainedTokenizerFast

from helpers._errors import CourseError
from helpers.loaders import Batch
from helpers.loop import History
from helpers.losses import LossFunction
from helpers.optimizer import make_optimizer
from helpers.toolbox.data.records import Source
from helpers.toolbox.data.tables.table import Reading
from helpers.toolbox.devices import Devices, host_device, is_first, is_sharded, say
from helpers.toolbox.hub.adapters import write_adapter
from helpers.toolbox.hub.architectures import head_of
from helpers.toolbox.hub.card import inherited_metadata, score_metadata
from helpers.toolbox.hub.find import short_name
from helpers.toolbox.hub.replacing import TRAINING, WriteError, remove_files, write_list
from helpers.toolbox.hub.save import Saving, check_saving, write_model
from helpers.toolbox.runs.checkpoint_files import newest_record
from helpers.toolbox.runs.fingerprint import OPTIONS
from helpers.toolbox.runs.hooks import best_step
from helpers.toolbox.runs.placement import OnMesh, choose_placement
from helpers.toolbox.runs.resuming import Checkpoints
from helpers.toolbox.runs.scanning import should_scan
from helpers.toolbox.runs.setup import setup
from helpers.toolbox.runs.train import Run, train
from helpers.toolbox.show.progress import RunLog, in_words
from helpers.toolbox.sizes import SIZES, Size
from helpers.toolbox.tasks.held_out import find_sources
from helpers.toolbox.tasks.recorded import as_recorded, with_recorded
from helpers.toolbox.tasks.run_folder import RunFolder, open_run_folder
from helpers.toolbox.tasks.starts import language_of
from helpers.toolbox.tasks.task import Task, TrainingOptions


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How a `Job` is scored, while it trains and at its end.

    - `held_out`: a sequence of the `things` to score on.
    - `score`: a function from a model and a slice of `held_out` to a dict of numbers.
    - `lower_is_better`: of the first of those, which decides when a run stops early.
    - `baselines`: a function that gives scores which need no model, each under its name.
    - `stride`: validation scores one in so many of `held_out`. The last score has them all.
    - `calibrate`: in place of the last `score`, a function from the model to one whose settings
      are fitted to `held_out`, and its scores.
    - `compare`: a function from the model before training and after it to more rows for the card.
    - `conclude`: a function that is given the last scores, to print more about them.
    """

    held_out: Any
    score: Callable[[Any, Any], Any]
    lower_is_better: bool
    baselines: Callable[[], Mapping[str, object]]
    things: str = "examples"
    stride: int = 1
    calibrate: Callable[[Any], tuple[Any, Any]] | None = None
    compare: Callable[[Any, Any], Mapping[str, object]] | None = None
    conclude: Callable[[Any], None] | None = None


@dataclass(frozen=True, kw_only=True)
class Job:
    """One run of a `Task`: all that it trains with, and its `scoring`.

    - `options`: those that `prepare` was given, with `base`, `batch_size` and `learning_rate`
      filled in. The run records them, and resumes with them.
    - `model`, `loss`, `batch_at`, `trainable`: as for `train`. The `tokenizer` is saved too.
    - `may_scan`: whether the loss suits `train`'s `scan`, which is then used where it can be.
    - `rows`: how many an epoch has.
    - `epochs`, `min_steps`, `max_steps`: the run's length if the user gives none.
    - `texts`: some of those to train on, by which the card tells the language.
    - `facts`: rows for the card. `unit` follows the batch size there, as in "8 windows".
    - `settings`: more values that a resumed run has to share.
    """

    options: TrainingOptions
    model: Any
    tokenizer: PreTrainedTokenizerFast
    loss: LossFunction
    batch_at: Callable[[int], Batch]
    rows: int
    scoring: Scoring
    trainable: Any = nnx.Param
    may_scan: bool = False
    epochs: int = 3
    min_steps: int = 30
    max_steps: int = 100_000
    texts: Sequence[str] = ()
    facts: Mapping[str, object] = field(default_factory=dict)
    unit: str = ""
    settings: Mapping[str, Any] = field(default_factory=dict)


def run_command(task: Task, **given: Any) -> None:
    run_task(task, task.options(**given))


def run_task(
    task: Task,
    given: TrainingOptions,
    *,
    size: Size | None = None,
    devices: Devices | None = None,
    data_name: str | None = None,  # if the task has its data already, and needs no files
) -> Any:
    """Prepare, train, score and save, and give the scores. Every check comes before training."""
    folder = open_run_folder(given.out, given.restart, given.base)
    options = with_recorded(task, given, folder, size)
    if data_name is None:
        training, evaluation = find_sources(options, folder.path, task.suffixes)
    else:
        training = Source(data_name, [], Reading())
        evaluation = None
    course = setup(options.size, simulate=False)
    course = replace(course, size=size or course.size, devices=devices or course.devices)
    with _off_the_devices(options.strategy):
        job = _completed(task.prepare(options, course, training, evaluation))
    folder.check_not_the_start(job.options.base)
    check_saving(job.model, job.tokenizer)

    # The stand-in of `tiny` is made anew by each run, so it is not worth finding again.
    is_stand_in = course.size.name == "tiny" and not options.base
    recorded = as_recorded(task, job.options, folder)
    if course.size.name in SIZES:
        recorded["size"] = course.size.name
    if is_stand_in:
        del recorded["base"]
    card = _Card(job, training.name, course.devices)
    say_facts(card.facts)
    run, problems = _train(job, folder, course.devices, recorded)
    if run.history.step < run.history.steps:
        _save_unfinished(run, card, folder)
        raise KeyboardInterrupt

    if job.scoring.calibrate:
        model, scores = job.scoring.calibrate(run.model)
        run = replace(run, model=model)
    else:
        scores = job.scoring.score(run.model, job.scoring.held_out)
    results = _results(job, scores, run.history)
    if job.scoring.compare:
        results |= job.scoring.compare(job.model, run.model)
    say_facts(results)
    _save_finished(run, card, folder, results, _metrics(scores))
    if problems:
        say(*problems)
    if job.scoring.conclude and is_first():
        job.scoring.conclude(scores)
    return scores


def say_facts(facts: Mapping[str, object]) -> None:
    say(*(f"{name}: {value}" for name, value in facts.items()))


def _off_the_devices(strategy: str | None) -> AbstractContextManager[Any]:
    """A model that is made in this block stays in the host's memory, if it is to be sharded."""
    return jax.default_device(host_device()) if is_sharded(strategy) else nullcontext()


def _completed(job: Job) -> Job:
    """With the defaults that all tasks share."""
    options = job.options
    for name in ("base", "batch_size", "learning_rate"):
        if getattr(options, name) is None:
            raise CourseError(f"The job's options have no {name}. Give it one by with_defaults.")
    steps = math.ceil((options.epochs or job.epochs) * job.rows / options.batch_size)
    if not options.epochs:
        steps = max(min(steps, job.max_steps), job.min_steps)
    evaluations = 10 if options.patience else 4
    options = options.with_defaults(steps=steps, evaluations=evaluations, dropout=True)
    # The best model is chosen on all that is held out.
    stride = 1 if options.patience else min(job.scoring.stride, len(job.scoring.held_out))
    return replace(job, options=options, scoring=replace(job.scoring, stride=stride))


def _train(
    job: Job, folder: RunFolder, devices: Devices, recorded: Mapping[str, Any]
) -> tuple[Run[Any], list[str]]:
    """The run, and what went wrong at its end. If saving fails too, that one message will do."""
    options = job.options
    log = RunLog(folder.logs)
    problems: list[str] = []

    def report(message: str) -> None:
        if 0 < log.history.step == log.history.steps:
            problems.append(message)
        else:
            say(message)

    checkpoints = Checkpoints(
        folder.checkpoints,
        every=options.save_every,
        restart=options.restart,
        settings={**job.settings, OPTIONS: recorded},
        report=report,
    )
    scan = job.may_scan and should_scan(job.model, job.trainable, options.strategy, devices)
    validated = job.scoring.held_out[:: job.scoring.stride]
    try:
        run = train(
            job.model,
            job.loss,
            job.batch_at,
            make_optimizer(options.learning_rate, options.steps),
            options.steps,
            devices=devices,
            strategy=options.strategy,
            seed=options.seed,
            dropout=options.dropout,
            accumulate=options.accumulate,
            remat=options.remat,
            scan=scan,
            dtype=options.dtype,
            evaluations=options.evaluations,
            on_step=log,
            checkpoints=checkpoints,
            trainable=job.trainable,
            score=lambda model: _metrics(job.scoring.score(model, validated)),
            patience=options.patience,
            lower_is_better=job.scoring.lower_is_better,
        )
        log.history = run.history
    finally:  # a run that diverged is the one whose curve is wanted most
        try:
            log.finish()
        except OSError as error:
            problems.append(f"The logs could not be written to {log.folder}: {error.strerror}.")
    return run, problems


def _metrics(scores: Any) -> Mapping[str, float]:
    """The course's own scores are records, which have their dict as `metrics`."""
    return getattr(scores, "metrics", scores)


def _results(job: Job, scores: Any, history: History) -> dict[str, object]:
    scoring = job.scoring
    before = in_words(history.scores[0])
    if scoring.stride > 1:
        before += f" (on one in {scoring.stride} of the held-out {scoring.things})"
    results: dict[str, object] = {"Before training": before}
    name = f"Held-out {scoring.things}"
    if job.options.patience:
        best = best_step(history, scoring.lower_is_better)
        results["Kept"] = (
            f"the model of step {best:,}, which validated best. With a patience of "
            f"{job.options.patience}, the run ended at step {history.step:,}"
        )
        name = f"Validation {scoring.things} (they chose the model, so this is no test score)"
    for title, x in {name: scores, **scoring.baselines()}.items():
        results[title] = in_words(x) if isinstance(x, Mapping) else x
    return results


class _Card:
    """What the model card says of a job before it has any results."""

    def __init__(self, job: Job, data_name: str, devices: Devices) -> None:
        options = job.options
        batch = f"{options.batch_size} {job.unit}".strip()
        epochs = options.steps * options.batch_size / job.rows
        self.job = job
        self.data_name = data_name
        self.facts: dict[str, object] = {"Start": short_name(options.base), "Data": "", **job.facts}
        self.facts["Data"] = (
            f"{data_name}: {job.facts['Data']}" if "Data" in job.facts else data_name
        )
        self.facts["Training"] = (
            f"{options.steps:,} steps of {batch} ({epochs:.2f} epochs), peak learning rate "
            f"{options.learning_rate:g}, seed {options.seed}, on {_hardware(job, devices)}"
        )
        self.metadata = inherited_metadata(options.base)
        self.metadata["language"] = options.language or language_of(job.texts)


def _hardware(job: Job, devices: Devices) -> str:
    strategy = job.options.strategy
    where = choose_placement(job.model, strategy, devices)
    words = f"{len(devices)} x {devices[0].device_kind}"
    if jax.process_count() > 1:
        words += f" in {jax.process_count()} processes"
    if isinstance(where, OnMesh) and (strategy or len(devices) > 1):
        data, model = where.mesh.devices.shape
        words += f" (strategy {strategy or 'data'}, on a mesh of {data} x {model})"
    return words


def _save_unfinished(run: Run[Any], card: _Card, folder: RunFolder) -> None:
    """Never over a finished model."""
    place = folder.unfinished if folder.has_finished_model() else folder.path
    results = {"Stopped early": f"after step {run.history.step:,}, and not scored"}
    _save(run, card, folder, place, results, {})
    if is_first() and place == folder.path:
        folder.note_unfinished_model()
    say(f"The unfinished model is in {place}")


def _save_finished(
    run: Run[Any],
    card: _Card,
    folder: RunFolder,
    results: Mapping[str, object],
    metrics: Mapping[str, float],
) -> None:
    options = card.job.options
    head = head_of(run.model)
    split = "validation" if options.patience else "test"
    metadata = score_metadata(head.task, card.data_name, split, metrics) if head else {}
    if is_first():
        write_list(folder.adapter)
    _save(run, card, folder, folder.path, results, metadata)
    if is_first():  # these belong to the model that has just been replaced
        remove_files(folder.unfinished, TRAINING)
        remove_files(folder.adapter, TRAINING)
    say(
        f"Saved in {folder.path}. Its logs/ has the curves. Its {folder.checkpoints.name}/ can now "
        "be deleted."
    )
    if nnx.state(run.model, nnx.LoRAParam):
        write_adapter(run.model, folder.adapter, options.base, TRAINING)
        say(f"The adapter alone is in {folder.adapter}")


def _save(
    run: Run[Any],
    card: _Card,
    folder: RunFolder,
    place: Path,
    results: Mapping[str, object],
    metadata: Mapping[str, Any],
) -> None:
    facts = {**card.facts, **results}
    metadata = {**card.metadata, **metadata}
    try:
        write_model(run.model, place, card.job.tokenizer, facts, metadata, Saving(TRAINING))
    except WriteError as error:
        raise CourseError(f"{error.problem} {_way_on(folder.checkpoints, run.history)}") from None


def _way_on(checkpoints: Path, history: History) -> str:
    saved = newest_record(checkpoints).get("history")
    if saved and all(history.loss.get(int(step)) == x for step, x in saved["loss"].items()):
        return (
            f"The run is safe up to step {saved['step']:,}, in {checkpoints}. Make room, and give "
            "the same command again, without --restart."
        )
    # There is none, or only that of the run before a restart.
    return "This run has no checkpoint. Make room or choose another folder, and train again."
