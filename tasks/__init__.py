"""The paper's tasks and mixtures. Importing this package adds them to seqio's registries."""

from t5keras.registry import DEFAULT_OUTPUT_FEATURES
from t5keras.tasks import c4, cnn_dailymail, dpr, glue, squad, super_glue, wmt  # noqa: F401

# isort: split
from t5keras.tasks import mixtures  # noqa: F401  A mixture needs its tasks to be registered first.

__all__ = ["DEFAULT_OUTPUT_FEATURES"]
