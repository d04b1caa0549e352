"""The text side of a model."""

import dataclasses
from typing import Any

from t5keras.config import T5Config
from t5keras.data.strings import TextEncoder
from t5keras.errors import InputError
from t5keras.settings import Decoding, Settings
from t5keras.text.template import Template
from t5keras.text.tokenizer import Tokenizer


class ReadsText:
    """Gives a model its tokenizer, and its settings as attributes that check what they are set to."""

    tokenizer: Tokenizer | None
    settings: Settings

    def _take_text(self, config: T5Config, tokenizer: Tokenizer | None, settings: Settings | None) -> None:
        if not isinstance(config, T5Config):
            raise InputError(f"config must be a T5Config, not {config!r}. To load a model, use from_preset.")
        if tokenizer is not None and tokenizer.vocab_size > config.vocab_size:
            raise InputError(
                f"The tokenizer has {tokenizer.vocab_size} tokens, but vocab_size is {config.vocab_size}."
            )
        self.tokenizer, self.settings = tokenizer, settings or Settings()

    def _text_encoder(self) -> TextEncoder:
        """Returns what turns a user's text into this model's ids."""
        if self.tokenizer is None:
            raise InputError(
                "This model has no tokenizer, so it cannot read text. Pass one when you make it."
            )
        return TextEncoder(self.tokenizer, self.settings)

    @property
    def template(self) -> str | None:
        """Put around a user's text wherever it goes in, as in `"triage subject: {subject} body: {body}"`."""
        return self.settings.template

    @template.setter
    def template(self, value: str | Template | None) -> None:
        settings = self.settings.with_template(value.text if isinstance(value, Template) else value)
        if settings.template is not None:
            Template(settings.template)
        self.settings = settings

    @property
    def truncation(self) -> str:
        """Where a filled template that is too long loses tokens: in its `longest_field`, or at its `end`."""
        return self.settings.truncation

    @truncation.setter
    def truncation(self, value: str) -> None:
        self.settings = dataclasses.replace(self.settings, truncation=value)

    @property
    def input_length(self) -> int:
        """Longer inputs are cut to this many tokens."""
        return self.settings.input_length

    @input_length.setter
    def input_length(self, value: int) -> None:
        self.settings = dataclasses.replace(self.settings, input_length=value)

    @property
    def target_length(self) -> int:
        """Longer targets are cut to this many tokens."""
        return self.settings.target_length

    @target_length.setter
    def target_length(self, value: int) -> None:
        self.settings = dataclasses.replace(self.settings, target_length=value)

    @property
    def labels(self) -> list[str] | None:
        """What `classify` chooses among. Fine-tuning on labels sets them, and on free text clears them."""
        return None if self.settings.labels is None else list(self.settings.labels)

    @labels.setter
    def labels(self, value: Any) -> None:
        self.settings = dataclasses.replace(self.settings, labels=value)

    @property
    def decoding(self) -> Decoding:
        """The defaults of `generate`: `model.decoding = model.decoding.replace(num_beams=4)`."""
        return self.settings.decoding

    @decoding.setter
    def decoding(self, value: Decoding) -> None:
        if not isinstance(value, Decoding):
            raise InputError(f"Set decoding to model.decoding.replace(...), not to {value!r}.")
        self.settings = dataclasses.replace(self.settings, decoding=value)
