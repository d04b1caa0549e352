"""Definite Pronoun Resolution, which adds to WSC's few training examples."""

from t5keras import metrics, preprocessors, sources
from t5keras.registry import add_task

add_task(
    "dpr_v001_simple",
    source=sources.dpr(),
    preprocessors=[preprocessors.definite_pronoun_resolution_simple],
    metric_fns=[metrics.accuracy],
    prefix="wsc:",
)
