"""SQuAD 1.1. An output is scored against the nearest of a question's answers."""

from t5keras import metrics, postprocessors, preprocessors, sources
from t5keras.registry import add_task

add_task(
    "squad_v010_allanswers",
    source=sources.squad(),
    preprocessors=[preprocessors.squad],
    postprocess_fn=postprocessors.qa,
    metric_fns=[metrics.squad],
    prefix="question:",
)
