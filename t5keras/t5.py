"""T5 as a Keras model that reads and writes text."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from t5keras import storage
from t5keras.config import T5Config
from t5keras.data import features
from t5keras.data.batches import Batcher, InMemory, validation_parts
from t5keras.errors import InputError
from t5keras.inference.answers import Answers
from t5keras.layers.base import FixedPolicy, Tensor, blank_weights
from t5keras.models.backbone import Backbone
from t5keras.models.vocabulary import add_rows
from t5keras.presets import keras_config
from t5keras.presets.load import open_preset
from t5keras.presets.save import save_preset
from t5keras.presets.unwritten import Unwritten
from t5keras.settings import Settings
from t5keras.text import cuts
from t5keras.text.tokenizer import Tokenizer
from t5keras.training.token_model import TokenModel
from t5keras.workers import on_host


@keras.saving.register_keras_serializable(package="t5keras")
class T5(Answers, FixedPolicy, TokenModel):
    """A T5 model with its tokenizer, compiled and ready to `fit`.

    ```python
    model = T5.from_preset("t5-small")
    model.generate("translate English to German: That is good.")   # 'Das ist gut.'
    model.fit(inputs, targets, batch_size=8, epochs=3)
    model.save_to_preset("out")
    ```

    Calling it takes seqio's model features and returns float32 logits.

    Args:
        config: The shape. Weights start from the original initialisers.
        tokenizer: Without one, the model takes token ids only.
        settings: The template, lengths and decoding defaults.
        **kwargs: What every Keras model takes, such as `dtype="mixed_bfloat16"`.
    """

    def __init__(
        self,
        config: T5Config,
        tokenizer: Tokenizer | None = None,
        settings: Settings | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._take_text(config, tokenizer, settings)
        self.backbone = Backbone(config, name="backbone", dtype=self.dtype_policy)
        self.build()
        self.backbone.trainable = self.trainable  # Keras does not hand it down.
        self.compile()
        self._forget_traces()

    def build(self, _: Any = None) -> None:
        if not self.backbone.built:
            self.backbone.build()

    @classmethod
    def from_preset(
        cls, preset: storage.Path, dtype: Any = None, load_weights: bool = True, **changes: Any
    ) -> "T5":
        """Loads `t5-small`, `flan-t5-base` or a sibling, `hf://owner/name`, or a folder.

        Args:
            preset: What to load.
            dtype: A Keras dtype policy, such as `"mixed_bfloat16"`.
            load_weights: If false, only the shape and the tokenizer are taken.
            **changes: `T5Config` fields, such as `dropout_rate=0.0`.
        """
        source = open_preset(preset)
        config = source.config.replace(**changes)
        if not load_weights:
            return cls(config, source.tokenizer, source.settings, dtype=dtype)
        if config.weight_shapes() != source.config.weight_shapes():
            raise InputError(
                f"The weights of {preset} do not fit {changes}. Pass load_weights=False to start anew."
            )
        source.check()
        with blank_weights(Unwritten()):
            model = cls(config, source.tokenizer, source.settings, dtype=dtype)
        source.load_into(model.named_weights())
        return model

    def save_to_preset(self, folder: storage.Path, **options: Any) -> None:
        """Writes a folder that `from_preset` and Transformers open. `max_shard_size` is in bytes.

        Of several workers, only the chief writes.
        """
        if self.is_chief:
            save_preset(folder, self.config, self.named_weights(), self.tokenizer, self.settings, **options)

    def load_preset(self, preset: storage.Path) -> None:
        """Takes the weights of a preset of this model's shape."""
        open_preset(preset).load_into(self.named_weights())

    @property
    def config(self) -> T5Config:
        return self.backbone.config

    def named_weights(self) -> dict[str, keras.Variable]:
        """Returns the weights under the names of `T5Config.weight_shapes`."""
        return self.backbone.named_weights()

    @property
    def recompute(self) -> bool:
        """Whether training runs each block again for its gradient: less memory, for a third more time."""
        return bool(self.backbone.decoder.recompute)

    @recompute.setter
    def recompute(self, value: bool) -> None:
        for stack in filter(None, (self.backbone.encoder, self.backbone.decoder)):
            stack.recompute = value
        self.forget_train_step()

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        if not isinstance(inputs, Mapping):
            raise InputError(
                "Calling the model takes a dict of seqio's model features. For text, use generate."
            )
        if "decoder_input_tokens" not in inputs and "decoder_target_tokens" in inputs:
            inputs = features.complete(inputs)
        features.check(self.config, inputs, needs="decoder_input_tokens")
        return self.backbone(inputs, training=training)

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        sample_weight: Any = None,
        validation_batch_size: int | None = None,
        **kwargs: Any,
    ) -> keras.callbacks.History:
        """Keras's `fit`, on lists of strings, a seqio task, or a data set of strings or of seqio's features.

        `batch_size` counts examples. A data set that is batched keeps its batches, and every data set its
        order. With `steps_per_epoch`, lists repeat as often as needed.
        """
        if kwargs.pop("class_weight", None) is not None:
            raise InputError("T5's targets are text, not classes. Weigh examples with sample_weight instead.")
        batcher = Batcher(self.config, self.text_encoder, few_shapes=self.static_shapes)
        seed = random.getrandbits(31) if shuffle else None  # Follows `keras.utils.set_random_seed`.
        repeat = kwargs.get("steps_per_epoch") is not None
        with cuts.collect(), on_host(self.distribute_strategy):
            train, held_out = (
                batcher.read(self._examples_of(x, "train", seed, repeat), y, sample_weight),
                None,
            )
            if validation_data is not None:
                held_out = batcher.read(*validation_parts(self._examples_of(validation_data)))
            elif validation_split:
                if not isinstance(train, InMemory):
                    raise InputError(
                        "validation_split cannot divide a data set. Pass validation_data instead."
                    )
                train, held_out = train.split(validation_split)
            train = batcher.batches(train, batch_size, seed, repeat)
            if held_out is not None:
                held_out = batcher.batches(held_out, validation_batch_size or batch_size)
        if not isinstance(callbacks, keras.callbacks.CallbackList):
            notices = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: batcher.report_cuts())
            callbacks = [*keras.tree.flatten(callbacks or []), notices]
        history = super().fit(
            train,
            validation_data=held_out,
            epochs=epochs,
            verbose=verbose,
            callbacks=callbacks,
            shuffle=False,
            **kwargs,
        )
        batcher.report_cuts()
        return history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Keras's `evaluate`, on all that `fit` takes. Returns the loss and the token accuracy."""
        if kwargs.get("_use_cached_eval_dataset"):  # Keras's `fit` is calling, with batches that are ready.
            return super().evaluate(x, verbose=verbose, **kwargs)
        batcher = Batcher(self.config, self.text_encoder, few_shapes=self.static_shapes)
        with on_host(self.distribute_strategy):
            batches = batcher.batches(batcher.read(self._examples_of(x), y, sample_weight), batch_size)
        logs = super().evaluate(batches, verbose=verbose, **kwargs)
        batcher.report_cuts()
        return logs

    def predict(
        self, x: Any, batch_size: int | None = None, verbose: int | str = "auto", **kwargs: Any
    ) -> Any:
        """Keras's `predict`: logits for features, and for text an array of what `generate` gives."""
        spec = getattr(x, "element_spec", x)
        if not features.are_features(spec):
            return np.array(self.generate(x, batch_size=batch_size, verbose=verbose), object)
        if spec is not x and next(iter(spec.values())).shape.rank == 1:
            x = x.padded_batch(batch_size or 32)
        return super().predict(x, batch_size=batch_size, verbose=verbose, **kwargs)

    def _examples_of(
        self, x: Any, split: str | None = None, seed: int | None = None, repeat: bool = False
    ) -> Any:
        """Reads a seqio task or mixture, by default its validation split. Anything else passes through."""
        if not (hasattr(x, "get_dataset") and hasattr(x, "output_features")):
            return x
        from t5keras import registry

        task = registry.get_task(x, self.text_encoder().tokenizer)
        options: dict[str, Any] = {
            "input_length": self.input_length,
            "target_length": self.target_length,
            "seed": seed or 0,
        }
        split = split or registry.default_split(task)
        return registry.training_examples(task, split, **options, repeat=repeat, shuffle=seed is not None)

    def add_tokens(self, tokens: Sequence[str]) -> None:
        """Adds tokens, such as `{` and `}`, that would otherwise be `<unk>`. They need fine-tuning.

        All other ids stay. If the embedding has to grow, the optimizer starts anew.
        """
        old = self.text_encoder().tokenizer
        new = old.with_tokens(tokens)
        if new.vocab_size > old.vocab_size:
            with self.distribute_strategy.scope():
                if add_rows(self.backbone, old.vocab_size, new.vocab_size):
                    self._restart_optimizer()
        self.tokenizer = new
        self._forget_traces()

    def summary(self, *args: Any, **kwargs: Any) -> None:
        """Keras's summary, down to the embedding and the stacks."""
        super().summary(*args, **{"expand_nested": True, **kwargs})

    def get_config(self) -> dict[str, Any]:
        return keras_config.to_config(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "T5":
        return keras_config.from_config(cls, config)
