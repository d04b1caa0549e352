"""Our side of the comparison: the public interface, as a user calls it."""

import t5keras  # Before TensorFlow, so that it can turn oneDNN on.

# isort: split
import keras
import tensorflow as tf


class Runner:
    version = f"t5keras {t5keras.__version__}, Keras {keras.__version__}, TensorFlow {tf.__version__}"

    def __init__(self, preset: str, threads: int) -> None:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.set_visible_devices([], "GPU")
        self._model = t5keras.T5.from_preset(preset)
        self._model.compile(optimizer=t5keras.Adafactor(1e-3))

    def generate(
        self, inputs: list[str], batch_size: int | None, num_beams: int, max_length: int
    ) -> list[str]:
        # The libraries' length penalties have different formulas, which agree only at 0.
        options = {"num_beams": num_beams, "max_length": max_length, "length_penalty": 0.0, "verbose": 0}
        if batch_size == 1:
            return [self._model.generate(text, **options) for text in inputs]
        return self._model.generate(inputs, batch_size=batch_size, **options)

    def loss(self, pairs: list[tuple[str, str]]) -> float:
        inputs, targets = map(list, zip(*pairs, strict=True))
        return float(self._model.evaluate(inputs, targets, return_dict=True, verbose=0)["loss"])

    def train(self, pairs: list[tuple[str, str]], batch_size: int) -> None:
        inputs, targets = map(list, zip(*pairs, strict=True))
        self._model.fit(inputs, targets, batch_size=batch_size, verbose=0)
