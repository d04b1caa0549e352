"""The optimizer that an experiment names."""

import keras

from t5keras.experiments.schema import Trainer
from t5keras.training.adafactor import Adafactor
from t5keras.training.schedules import InverseSquareRoot, WarmupConstant

_CLASSES = {
    "adafactor": Adafactor,
    "adam": keras.optimizers.Adam,
    "adamw": keras.optimizers.AdamW,
    "sgd": keras.optimizers.SGD,
}


def make_optimizer(trainer: Trainer) -> keras.Optimizer:
    """Under either schedule, `learning_rate` is the highest rate."""
    if trainer.schedule == "constant":
        schedule = WarmupConstant(trainer.learning_rate, trainer.warmup_steps)
    else:
        schedule = InverseSquareRoot(trainer.warmup_steps, trainer.learning_rate * trainer.warmup_steps**0.5)
    return _CLASSES[trainer.optimizer](schedule)
