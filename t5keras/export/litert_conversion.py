"""Converts a shape into the template of a LiteRT model, without allocating its weights."""

import concurrent.futures
from typing import Any

import keras

from t5keras.config import T5Config
from t5keras.export import litert_graphs
from t5keras.export.litert_template import BALANCE_NAMES, SCREEN_NAME, GraphTemplate
from t5keras.export.litert_weights import Weight, make_template
from t5keras.layers.backbone import Backbone
from t5keras.layers.base import Tensor


def convert(config: T5Config, quantize: str | None, has_screen: bool) -> GraphTemplate:
    def build() -> Backbone:
        with keras.StatelessScope(initialize_variables=False):
            kind = (
                litert_graphs.ScreenedBackbone if has_screen else BalancedBackbone if quantize else Backbone
            )
            backbone = kind(config, name="backbone", dtype="float32")
            backbone.build()
        return backbone

    # A new thread is outside any strategy's scope, and Keras's list of weights to initialize ends with it.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        backbone = thread.submit(build).result()
    names, weights = {id(weight): name for name, weight in backbone.named_weights().items()}, {}
    for key, weight in litert_graphs.weight_inputs(backbone).items():
        is_matrix = names[id(weight)].endswith(("/kernel", "embedding/table"))
        is_int8 = names[id(weight)] == SCREEN_NAME or (is_matrix and quantize is not None)
        weights[key] = Weight(names[id(weight)], tuple(weight.shape), is_int8)
    return make_template(litert_graphs.convert(backbone), weights)


class BalancedBackbone(Backbone):
    """Gives a model's probabilities from its output matrix as an `int8.Balance` has changed it."""

    def build(self, _: Any = None) -> None:
        super().build()
        shape = (self.config.d_model,)
        self.mean, self.factors = (self.add_weight(shape, "ones", name=name) for name in BALANCE_NAMES)

    def _embed(self, tokens: Tensor) -> Tensor:
        rows = super()._embed(tokens)
        return rows / self.factors + self.mean if self.head is None else rows

    def logits(self, y: Tensor) -> Tensor:
        return super().logits(y / self.factors)
