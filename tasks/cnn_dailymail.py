"""CNN/Daily Mail: abstractive summaries of news articles."""

import functools

from t5keras import metrics, preprocessors, sources
from t5keras.registry import add_task

add_task(
    "cnn_dailymail_v002",
    source=sources.cnn_dailymail(),
    preprocessors=[
        functools.partial(preprocessors.summarize, article_key="article", summary_key="highlights")
    ],
    metric_fns=[functools.partial(metrics.rouge, as_in_paper=True)],
    prefix="summarize:",
)
