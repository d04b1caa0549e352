"""Runs an experiment."""

import contextlib
import dataclasses
import os

import keras

from t5keras import storage
from t5keras.experiments import feeds, model_folder
from t5keras.experiments.checkpoints import Checkpoints
from t5keras.experiments.history import History
from t5keras.experiments.optimizers import make_optimizer
from t5keras.experiments.plan import Plan
from t5keras.experiments.signals import deferred_signals
from t5keras.experiments.stream import Stream
from t5keras.experiments.supervisor import Supervisor
from t5keras.experiments.validation import Record, Validation
from t5keras.presets.load import open_preset
from t5keras.t5 import T5
from t5keras.training.loss import CrossEntropy


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A run's records, as in `metrics.jsonl`, and the step whose weights it left as the folder's model."""

    records: list[Record]
    step: int
    steps_per_epoch: int | None


def train(plan: Plan, model_dir: storage.Path, overwrite: bool = False) -> Outcome:
    """Trains to the end of the plan, going on from the folder's latest checkpoint if it has one."""
    folder, experiment = os.path.expanduser(model_dir), plan.experiment
    model_folder.check_model_folder(folder, plan, overwrite)
    keras.utils.set_random_seed(experiment.trainer.seed)
    feed, tasks = feeds.open_data(plan)
    steps, steps_per_epoch = plan.schedule(feed.num_examples)

    with model_folder.hold(folder), contextlib.ExitStack() as cleanup:
        # Checked again, as another run may have ended there meanwhile.
        resumes = model_folder.check_model_folder(folder, plan, overwrite)
        model = _make_model(plan)
        stream = Stream(feeds.batches(plan, feed, model))
        validation = Validation(plan, model, folder, tasks, feed.scorers(model))
        model_folder.begin(folder, plan, resumes)
        checkpoints = Checkpoints(folder, model, stream, experiment.trainer.keep_checkpoints)
        start = checkpoints.restore()
        history = cleanup.enter_context(contextlib.closing(History(folder, start)))
        signals: list[int] = []
        supervisor = Supervisor(
            experiment, steps, steps_per_epoch, stream, checkpoints, history, validation, signals
        )
        cleanup.callback(supervisor.progress.clear)

        supervisor.start_at(start)
        if start < steps:
            with deferred_signals(signals):
                batches = (steps - start) * experiment.trainer.gradient_accumulation
                model.fit_iterator(stream, steps_per_epoch=batches, callbacks=[supervisor], verbose=0)

        step = max(start, steps)
        if experiment.evaluation.keep_best and (best := validation.best(history.records)):
            step = best.step
            open_preset(best.folder).load_into(model.named_weights())
        model.save_to_preset(folder)
        model_folder.finish(folder)
    return Outcome(history.records, step, steps_per_epoch)


def _make_model(plan: Plan) -> T5:
    options, trainer = plan.experiment.model, plan.experiment.trainer
    if plan.loads_weights:
        model = T5.from_preset(str(options.preset), dtype=trainer.dtype, **options.shape)
    else:
        model = T5(plan.config, plan.tokenizer, dtype=trainer.dtype)
    model.add_tokens(plan.new_tokens)
    model.settings, model.recompute = plan.settings, trainer.recompute
    model.compile(make_optimizer(trainer), CrossEntropy(trainer.z_loss, trainer.label_smoothing))
    return model
