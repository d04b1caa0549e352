"""Fine-tunes a preset on a file of examples."""

import dataclasses
import sys

import keras

from t5keras.experiments.model_folder import check_replaceable
from t5keras.experiments.plan import Plan
from t5keras.experiments.progress import Progress
from t5keras.experiments.stopping import FailOnDivergence, StopAfter
from t5keras.experiments.validation import Epoch, KeepBestEpoch, exact_match
from t5keras.t5 import T5
from t5keras.training.adafactor import Adafactor


@dataclasses.dataclass(frozen=True)
class Outcome:
    """With validation examples: the exact match before training, and the epoch that was saved."""

    before: float | None
    best: Epoch | None


def finetune(plan: Plan) -> Outcome:
    """Trains and saves a model. The folder is not touched until training has succeeded."""
    recipe, validation = plan.recipe, plan.validation
    keras.utils.set_random_seed(recipe.seed)
    model = T5.from_preset(recipe.model, dtype=recipe.dtype)
    if plan.new_tokens:
        model.add_tokens(plan.new_tokens)
    model.template = plan.settings.template
    model.input_length = plan.settings.input_length
    model.target_length = plan.settings.target_length
    model.decoding = plan.settings.decoding
    model.compile(optimizer=Adafactor(recipe.learning_rate))

    before, keeper = None, None
    if validation:
        before, keeper = exact_match(model, validation), KeepBestEpoch(validation)
        print(f"before training  validation: exact match {before:.1f}%", file=sys.stderr)

    epochs, steps = recipe.schedule(len(plan.train.inputs))
    progress = Progress(epochs, steps)
    try:
        model.fit(
            *plan.train,
            batch_size=recipe.batch_size,
            epochs=epochs,
            validation_data=validation,
            callbacks=[FailOnDivergence(), StopAfter(steps), *([keeper] if keeper else []), progress],
            verbose=0,
        )
    finally:
        progress.clear()

    check_replaceable(recipe.model_dir, recipe.overwrite)  # Another run may have finished there meanwhile.
    model.save_to_preset(recipe.model_dir)
    return Outcome(before, keeper.best if keeper else None)
