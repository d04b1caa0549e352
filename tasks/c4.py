"""C4 under each pre-training objective."""

import functools
from collections.abc import Callable
from typing import Any

from t5keras import preprocessors
from t5keras.registry import add_task
from t5keras.sources import C4

OBJECTIVES: dict[str, Callable[..., Any]] = {
    "span_corruption": preprocessors.span_corruption,
    "iid_denoising": preprocessors.iid_denoising,
    "drop_tokens": preprocessors.drop_tokens,
    "mass": preprocessors.mass,
    "bert": preprocessors.bert,
    "deshuffle": preprocessors.deshuffle,
    "prefix_lm": preprocessors.prefix_lm,
    "lm": preprocessors.lm,
    # The original library configures this task's objective. Ours has the paper's baseline.
    "unsupervised": preprocessors.iid_denoising,
}

source = C4()
for name, objective in OBJECTIVES.items():
    add_task(
        f"c4_v220_{name}",
        source=source,
        preprocessors=[functools.partial(preprocessors.rekey, key_map={"targets": "text"})],
        token_preprocessors=[objective],
    )
