"""What to fine-tune, on what, and how."""

import dataclasses
import math

from t5keras.errors import InputError
from t5keras.settings import MAX_LENGTH, whole_number
from t5keras.text.template import Template

DTYPES = ("float32", "mixed_bfloat16", "mixed_float16")

# A small file needs more passes than a large one before the model has moved at all.
_FEWEST_EPOCHS, _MOST_EPOCHS, _STEPS_WANTED = 3, 20, 150


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """One fine-tuning run. The template and the lengths are the model's own unless given.

    Attributes:
        model: The preset to start from.
        model_dir: The folder to save to.
        train: The file of training examples.
        validation: A file of examples that choose the best epoch.
        validation_fraction: The part of `train` to hold out instead.
        steps: Stops after this many batches, rather than after `epochs`.
        add_tokens: Whether to add the characters of the data that the vocabulary lacks.
        overwrite: Whether a model in `model_dir` may be replaced.
    """

    model: str
    model_dir: str
    train: str
    validation: str | None = None
    validation_fraction: float | None = None
    template: Template | None = None
    input_column: str | None = None
    target_column: str | None = None
    input_length: int | None = None
    target_length: int | None = None
    epochs: int | None = None
    steps: int | None = None
    batch_size: int = 8
    learning_rate: float = 1e-3
    dtype: str | None = None
    seed: int = 0
    add_tokens: bool = False
    overwrite: bool = False

    def __post_init__(self) -> None:
        for name, least, most in (
            ("input_length", 2, MAX_LENGTH),
            ("target_length", 2, MAX_LENGTH),
            ("epochs", 1, None),
            ("steps", 1, None),
            ("batch_size", 1, None),
            ("seed", 0, 2**31 - 1),
        ):
            if getattr(self, name) is not None:
                whole_number(_flag(name), getattr(self, name), least, most)
        for one, other in (("epochs", "steps"), ("validation", "validation_fraction")):
            if getattr(self, one) is not None and getattr(self, other) is not None:
                raise InputError(f"Give {_flag(one)} or {_flag(other)}, not both.")
        if not 0 < self.learning_rate < math.inf:
            raise InputError(f"--learning-rate must be above 0, such as 1e-3, not {self.learning_rate}.")
        if self.validation_fraction is not None and not 0 < self.validation_fraction < 1:
            raise InputError(
                f"--validation-fraction must be above 0 and below 1, not {self.validation_fraction}."
            )

    def schedule(self, num_examples: int) -> tuple[int, int]:
        """Returns the epochs and the steps of a run. With `steps`, the last epoch may be cut short."""
        steps_per_epoch = math.ceil(num_examples / self.batch_size)
        if self.steps is not None:
            return math.ceil(self.steps / steps_per_epoch), self.steps
        usual = min(max(math.ceil(_STEPS_WANTED / steps_per_epoch), _FEWEST_EPOCHS), _MOST_EPOCHS)
        epochs = self.epochs or usual
        return epochs, epochs * steps_per_epoch


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
