"""The ways to ask a model: generate, score and classify."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from t5keras.data.reads_text import ReadsText
from t5keras.data.strings import as_list, checked_ids
from t5keras.text import cuts
from t5keras.text.pieces import EOS_ID


class Answers(ReadsText):
    """Gives a model that has a generator and a scorer its methods of inference. It needs no TensorFlow."""

    config: Any
    _generator: Any
    _scorer: Any

    def generate(
        self,
        inputs: Any,
        *,
        seed: int | None = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        **options: Any,
    ) -> Any:
        """Returns a string for a string, and a list in the same order for a list.

        Args:
            inputs: Strings, or dicts of the template's fields.
            seed: Makes sampling repeatable.
            batch_size: Inputs in a batch; by default it follows their length.
            verbose: 0 hides the progress bar of a long job.
            **options: `max_length`, `num_beams`, `length_penalty`, `temperature`, `top_k` and `top_p`.
                Those not given come from `model.decoding`.
        """
        encoder = self._text_encoder()
        examples, single = encoder.examples(inputs)
        ids = encoder.inputs(examples)
        outputs = self.generate_ids(ids, seed=seed, batch_size=batch_size, verbose=verbose, **options)
        texts = encoder.tokenizer.decode_batch(outputs)
        return texts[0] if single else texts

    def generate_ids(
        self,
        inputs: Sequence[Sequence[int]],
        *,
        seed: int | None = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        **options: Any,
    ) -> list[list[int]]:
        """`generate` from token ids to token ids. No template applies, and nothing is cut."""
        decoding = self.decoding.replace(**options)
        seed = random.getrandbits(63) if seed is None and decoding.samples else seed
        outputs = self._generator.generate(self._ids(inputs, "inputs"), decoding, seed, batch_size, verbose)
        unfinished = sum(ids[-1:] != [EOS_ID] for ids in outputs)
        cuts.report("outputs", decoding.max_length, unfinished, len(outputs))
        return outputs

    def score_ids(
        self, inputs: Any, targets: Any, *, batch_size: int | None = None, verbose: int | str = "auto"
    ) -> np.ndarray:
        """`score` on token ids. No template applies, and nothing is cut."""
        return self._scorer.score(
            self._ids(inputs, "inputs"), self._ids(targets, "targets"), batch_size, verbose
        )

    def _ids(self, rows: Any, name: str) -> list[list[int]]:
        return checked_ids(rows, name, self.config.vocab_size, needs_tokens=self.config.has_encoder)

    def score(
        self, inputs: Any, targets: Any, *, batch_size: int | None = None, verbose: int | str = "auto"
    ) -> Any:
        """Returns each target's summed log-likelihood, EOS included: an array, or a float for one pair."""
        encoder = self._text_encoder()
        examples, single = encoder.examples(inputs)
        scores = self._scorer.score(
            *encoder.pairs(examples, [targets] if single else targets), batch_size, verbose
        )
        return float(scores[0]) if single else scores

    def classify(
        self,
        inputs: Any,
        labels: Sequence[str],
        *,
        batch_size: int | None = None,
        verbose: int | str = "auto",
    ) -> np.ndarray:
        """Returns the softmax of the labels' scores, `[inputs, labels]`, or `[labels]` for one input."""
        encoder = self._text_encoder()
        examples, single = encoder.examples(inputs)
        label_ids = encoder.labels(as_list(labels, "labels"))
        scores = self._scorer.score_each(encoder.inputs(examples), label_ids, batch_size, verbose)
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        return probabilities[0] if single else probabilities
