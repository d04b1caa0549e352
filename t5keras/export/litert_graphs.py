"""The two signatures of a LiteRT export, traced from the model's layers with the weights left open."""

import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from t5keras.engines.litert_files import DECODE, ENCODE, SCREEN_INPUTS, part_names
from t5keras.export.litert_template import BALANCE_NAMES, SCREEN_NAME
from t5keras.layers.attention import KeysAndValues
from t5keras.layers.backbone import Backbone
from t5keras.runtime.products import tracing_for

Tensors = dict[str, tf.Tensor]


class ScreenedBackbone(Backbone):
    """Has an int8 copy of its output matrix too, for `engines/litert_screen.py`."""

    def build(self, _: Any = None) -> None:
        super().build()
        self.factors = self.add_weight((self.config.d_model,), "ones", name=BALANCE_NAMES[1])
        self.rounded = self.add_weight(
            (self.config.vocab_size, self.config.d_model), "zeros", name=SCREEN_NAME
        )

    def rough_logits(self, y: tf.Tensor) -> tf.Tensor:
        return tf.matmul(y / self.factors, self.rounded, transpose_b=True)


def weight_inputs(backbone: Backbone) -> dict[str, keras.Variable]:
    """Returns each weight under the name of the input that stands for it."""
    return {f"weight_{index}": weight for index, weight in enumerate(backbone.named_weights().values())}


def convert(backbone: Backbone) -> bytes:
    """Returns a LiteRT model whose signatures take the weights as inputs, so the converter copies none."""
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(tf.Module(), folder, _signatures(backbone))
        return bytes(tf.lite.TFLiteConverter.from_saved_model(folder, [DECODE, ENCODE]).convert())


def _signatures(backbone: Backbone) -> dict[str, Any]:
    config = backbone.config
    kept = "memory" if config.has_encoder else "cache"

    def encode(inputs: Tensors) -> Tensors:
        if config.has_encoder:
            return {
                "token": tf.minimum(inputs["tokens"][:, 0], 0),
                **_flat(kept, backbone.read_inputs(inputs["tokens"])),
            }
        token, _, cache = backbone.start_decoding(inputs["tokens"])
        return {"token": token, **_flat(kept, cache)}

    def decode(inputs: Tensors) -> Tensors:
        def blocks(kind: str) -> list[KeysAndValues]:
            parts = [inputs[name] for name in part_names(kind, config.num_decoder_layers)]
            return list(zip(parts[::2], parts[1::2], strict=True))

        memory = {"real": inputs["memory_mask"], "blocks": blocks("memory")} if config.has_encoder else None
        y, new = backbone.read_step(
            inputs["tokens"], inputs["position"], memory, blocks("cache"), inputs["cache_mask"]
        )
        outputs, y = _flat("new", new), tf.reshape(y, (-1, config.d_model))
        if isinstance(backbone, ScreenedBackbone):  # The caller gives one of the two matrices no rows.
            outputs |= {
                "states": y,
                "rough_logits": backbone.rough_logits(tf.gather(y, inputs["rough_rows"])),
            }
            y = tf.gather(y, inputs["exact_rows"])
        logits = backbone.logits(y)
        return {"logits": logits, "probabilities": tf.nn.softmax(logits), **outputs}

    vectors = ["tokens", "position", *SCREEN_INPUTS * isinstance(backbone, ScreenedBackbone)]
    step: dict[str, Any] = dict.fromkeys(vectors, ([None], tf.int32))
    for kind in dict.fromkeys(("cache", kept)):
        for name in part_names(kind, config.num_decoder_layers):
            step[name] = [None, config.num_heads, None, config.d_kv], tf.float32
        step[f"{kind}_mask"] = [None, None], tf.bool
    inputs = {"tokens": ([None if config.has_encoder else 1, None], tf.int32)}
    return {DECODE: _traced(backbone, decode, step), ENCODE: _traced(backbone, encode, inputs)}


def _traced(backbone: Backbone, function: Callable[[Tensors], Tensors], specs: dict[str, Any]) -> Any:
    weights = weight_inputs(backbone)
    specs = specs | {name: (weight.shape, tf.float32) for name, weight in weights.items()}

    def with_weights(**inputs: tf.Tensor) -> Tensors:
        given = [(weight, inputs[name]) for name, weight in weights.items()]
        with keras.StatelessScope(given), tracing_for("litert"):
            return function(inputs)

    return tf.function(with_weights, autograph=False).get_concrete_function(
        **{name: tf.TensorSpec(*spec, name=name) for name, spec in specs.items()}
    )


def _flat(kind: str, blocks: Sequence[KeysAndValues]) -> Tensors:
    return dict(zip(part_names(kind, len(blocks)), keras.tree.flatten(blocks), strict=True))
