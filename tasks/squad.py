"""SQuAD 1.1. An output is scored against the nearest of a question's answers."""

import functools

from t5keras import metrics, postprocessors, preprocessors, sources
from t5keras.registry import add_task

add_task(
    "squad_v010_allanswers",
    source=sources.squad(),
    preprocessors=[preprocessors.squad],
    postprocess_fn=postprocessors.qa,
    metric_fns=[functools.partial(metrics.squad, as_in_paper=True)],
    prefix="question:",
)
