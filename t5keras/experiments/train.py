"""Runs an experiment."""

import contextlib
import dataclasses
import os

import keras
import tensorflow as tf

from t5keras.experiments import devices, feeds, model_folder
from t5keras.experiments.checkpoints import Checkpoints
from t5keras.experiments.history import History
from t5keras.experiments.machine import check_machine
from t5keras.experiments.models import make_model
from t5keras.experiments.plan import Plan
from t5keras.experiments.signals import deferred_signals
from t5keras.experiments.stream import Stream
from t5keras.experiments.supervisor import Supervisor
from t5keras.experiments.validation import Record, Validation
from t5keras.io import storage
from t5keras.workers import Workers


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A run's records, as in `metrics.jsonl`, and the step whose weights it left as the folder's model."""

    records: list[Record]
    step: int
    steps_per_epoch: int | None
    signal: int = 0  # One that came too late to stop this run, and should stop whatever follows it.


def train(plan: Plan, model_dir: storage.Path, overwrite: bool = False) -> Outcome:
    """Trains to the end of the plan, going on from the folder's latest checkpoint if it has one.

    In a job of several workers each calls this. They all read the folder, and the chief writes it.
    """
    folder = os.path.expanduser(model_dir)
    model_folder.check_model_folder(folder, plan, overwrite)
    check_machine(plan.experiment)
    strategy = devices.make_strategy(plan.experiment.runtime)
    with devices.losing_a_worker(strategy):
        return _run(plan, folder, overwrite, strategy)


def _run(plan: Plan, folder: str, overwrite: bool, strategy: tf.distribute.Strategy | None) -> Outcome:
    experiment, workers = plan.experiment, Workers(strategy or tf.distribute.get_strategy())
    keras.utils.set_random_seed(experiment.trainer.seed)
    shard = (workers.index, workers.count) if experiment.runtime.shard_sources else (0, 1)
    feed, tasks = feeds.open_data(plan, shard)
    steps, steps_per_epoch = plan.schedule(feed.num_examples)

    with contextlib.ExitStack() as cleanup:
        if workers.is_chief:
            cleanup.enter_context(model_folder.hold(folder))
            # Checked again, as another run may have ended there meanwhile.
            resumes = model_folder.check_model_folder(folder, plan, overwrite)
        model = make_model(plan, strategy)
        stream = Stream(feeds.batches(plan, feed, model, shard[1]), shard)
        validation = Validation(plan, model, folder, tasks, feed.scorers(model))
        workers.wait_for_all()  # Each has found its data before the folder changes.
        if workers.is_chief:
            model_folder.begin(folder, plan, resumes)
        workers.wait_for_all()
        checkpoints = Checkpoints(folder, model, stream, experiment.trainer.keep_checkpoints, workers)
        start = checkpoints.restore()
        history = cleanup.enter_context(contextlib.closing(History(folder, start, workers.is_chief)))
        signals: list[int] = []
        supervisor = Supervisor(
            experiment, steps, steps_per_epoch, stream, checkpoints, history, validation, signals, workers
        )
        cleanup.callback(supervisor.progress.clear)

        supervisor.start_at(start)
        if start < steps:
            callbacks = [*filter(None, [supervisor.unfreezing]), supervisor]
            with deferred_signals(signals):
                model._fit_iterator(stream, steps_per_epoch=steps - start, callbacks=callbacks, verbose=0)

        step = max(start, steps)
        if workers.is_chief:
            if experiment.evaluation.keep_best and (best := validation.best(history.records)):
                step = best.step
                model._load_preset(best.folder)
            model.save_to_preset(folder)
            model_folder.finish(folder)
    return Outcome(history.records, workers.of_chief(step), steps_per_epoch, max(signals, default=0))
