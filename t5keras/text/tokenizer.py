"""Text to token ids and back."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Iterable
from typing import Any

from t5keras import hub
from t5keras.errors import InputError
from t5keras.io import storage
from t5keras.settings import whole_number
from t5keras.text import pieces, tokenizer_files
from t5keras.text.loss_report import LossReport


class Tokenizer:
    """T5's SentencePiece vocabulary with its sentinels. It is immutable, and equal by content.

    ```python
    tokenizer = Tokenizer.from_preset("t5-small")
    tokenizer.encode("That is <extra_id_0>")    # [466, 19, 32099, 1]
    tokenizer.decode([466, 19, 207, 5, 1, 0])   # 'That is good.'
    dataset.map(tokenizer.encode_tf)            # the same ids, in a graph
    ```

    Args:
        model: The bytes of a `spiece.model`: a unigram model with padding 0, EOS 1 and `<unk>` 2.
        extra_ids: Sentinels to append. `<extra_id_0>` gets the highest of their ids.
        added_tokens: Tokens to append after the sentinels; see `with_tokens`.
    """

    pad_id, eos_id, unk_id = pieces.PAD_ID, pieces.EOS_ID, pieces.UNK_ID

    def __init__(self, model: bytes, *, extra_ids: int = 100, added_tokens: Iterable[str] = ()) -> None:
        if not isinstance(model, bytes):
            raise InputError(
                "model must be the bytes of a spiece.model. For a path, use Tokenizer.from_file."
            )
        self._model = model
        self._extra_ids = whole_number("extra_ids", extra_ids, 0, pieces.MAX_SENTINELS)
        self._added_tokens = tuple(_strings(added_tokens, "token"))
        # The model with the sentinels and the added tokens as pieces.
        self._extended_model = pieces.extend(model, self._extra_ids, self._added_tokens)
        self._processor = pieces.load(self._extended_model)
        # Spaces go around each sentinel before encoding, as its piece starts with one.
        numbers = "|".join(map(str, range(self._extra_ids)))
        self._sentinels = re.compile(f"<extra_id_(?:{numbers})>") if numbers else None
        self._report = LossReport(keeps_line_breaks="\n" in self._processor.normalize("a\nb"))

    @classmethod
    def from_preset(cls, preset: storage.Path) -> "Tokenizer":
        """Loads the tokenizer of a released name, `hf://owner/name` or a folder. It fetches no weights."""
        source = hub.locate(preset)
        tokenizer = read_tokenizer(source)
        if tokenizer is None:
            raise InputError(
                f"{source.name} has no {tokenizer_files.MODEL_FILE}. Copy in that of the model it came from."
            )
        return tokenizer

    @classmethod
    def from_file(cls, path: storage.Path, *, extra_ids: int = 100) -> "Tokenizer":
        """Loads a SentencePiece model file."""
        path = os.path.expanduser(path)
        if not storage.is_file(path):
            raise InputError(f"{path} is not a file. Give the path of a SentencePiece model.")
        model = storage.read_small_file(path, "a vocabulary")
        try:
            return cls(model, extra_ids=extra_ids)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def model(self) -> bytes:
        """The SentencePiece model as it was given."""
        return self._model

    @property
    def extra_ids(self) -> int:
        return self._extra_ids

    @property
    def added_tokens(self) -> tuple[str, ...]:
        return self._added_tokens

    @property
    def vocab_size(self) -> int:
        return int(self._processor.get_piece_size())

    @functools.cached_property
    def _fingerprint(self) -> str:
        """A hash of the content, the same in every process."""
        additions = json.dumps([self._extra_ids, self._added_tokens]).encode()
        return hashlib.sha256(additions + self._model).hexdigest()

    def sentinel_id(self, index: int) -> int:
        """Returns the id of `<extra_id_{index}>`."""
        if not 0 <= index < self._extra_ids:
            raise InputError(f"There is no sentinel {index}: the tokenizer has {self._extra_ids}, from 0 on.")
        return self.vocab_size - len(self._added_tokens) - 1 - index

    def with_tokens(self, tokens: Iterable[str]) -> "Tokenizer":
        """Returns a tokenizer that also knows `tokens`. Known ones are skipped, and no id changes.

        A token is matched inside words too, and keeps the spaces around it. `"\\n"` keeps line breaks.
        """
        new = [token for token in dict.fromkeys(_strings(tokens, "token")) if not self._knows(token)]
        if not new:
            return self
        return Tokenizer(self._model, extra_ids=self._extra_ids, added_tokens=(*self._added_tokens, *new))

    def encode(self, text: str, add_eos: bool = True) -> list[int]:
        """Returns the ids of one text, and warns of characters that are lost."""
        texts = self._prepare([text])
        ids = self._processor.encode(texts[0], add_eos=add_eos)
        self._warn(texts, [ids])
        return ids

    def encode_batch(self, texts: Iterable[str], add_eos: bool = True) -> list[list[int]]:
        """Returns the ids of each text, using all cores."""
        texts = self._prepare(texts)
        rows = self._processor.encode(texts, add_eos=add_eos)
        self._warn(texts, rows)
        return rows

    def decode(self, ids: Iterable[int]) -> str:
        """Returns the text before the first EOS. `<unk>`, and any id past the vocabulary, shows as ` ⁇ `."""
        return self._processor.decode(self._printable(ids)) or ""

    def decode_batch(self, rows: Iterable[Iterable[int]]) -> list[str]:
        return [self.decode(ids) for ids in rows]

    def encode_tf(self, strings: Any, add_eos: bool = True) -> Any:
        """`encode` in TensorFlow: a scalar gives an int32 vector, and a vector a `RaggedTensor`."""
        from t5keras.text import graph_ops

        pattern = self._sentinels.pattern if self._sentinels else None
        return graph_ops.encode(self._extended_model, pattern, strings, add_eos)

    def decode_tf(self, ids: Any) -> Any:
        """`decode` in TensorFlow: a vector gives a scalar, and dense or ragged rows give a vector."""
        from t5keras.text import graph_ops

        return graph_ops.decode(self._extended_model, self.vocab_size, ids)

    def unknown_characters(self, texts: Iterable[str]) -> list[str]:
        """Returns the characters that become `<unk>`, in normalized form and in the order first met."""
        texts = self._prepare([texts] if isinstance(texts, str) else texts)
        return self._unknown(texts, self._processor.encode(texts))

    def _report_unknown(self, texts: Iterable[str]) -> None:
        """Warns of the characters that become `<unk>`, and of lost line breaks, as `encode` does."""
        texts = self._prepare([texts] if isinstance(texts, str) else texts)
        self._warn(texts, self._processor.encode(texts))

    def _prepare(self, texts: Iterable[str]) -> list[str]:
        texts = _strings(texts, "text")
        if self._sentinels is None:
            return texts
        return [self._sentinels.sub(r" \g<0> ", text) if "<" in text else text for text in texts]

    def _unknown(self, texts: list[str], rows: list[list[int]]) -> list[str]:
        found: dict[str, None] = {}
        for text, ids in zip(texts, rows, strict=True):
            if self.unk_id in ids:
                for number, piece in zip(ids, self._processor.encode(text, out_type=str), strict=False):
                    if number == self.unk_id:
                        found.update(dict.fromkeys(piece))
        return list(found)

    def _warn(self, texts: list[str], rows: list[list[int]]) -> None:
        if self._report.wants_characters:
            self._report.unknown(self._unknown(texts, rows))
        self._report.line_breaks(texts)

    def _knows(self, token: str) -> bool:
        piece = token.replace(" ", pieces.SPACE)
        forms = (piece, pieces.SPACE + piece) if token else ()
        return any(self._processor.id_to_piece(self._processor.piece_to_id(form)) == form for form in forms)

    def _printable(self, ids: Any) -> list[int]:
        if hasattr(ids, "numpy"):
            ids = ids.numpy()
        try:
            numbers = list(map(int, ids.tolist() if hasattr(ids, "tolist") else ids))
        except (TypeError, ValueError):
            raise InputError(
                f"decode takes one list of token ids, not {ids!r:.60}. For several, use decode_batch."
            ) from None
        size, kept = self.vocab_size, []
        for number in numbers:
            if number == self.eos_id:
                break
            if number > self.pad_id:  # Transformers pads labels with -100.
                kept.append(number if number < size else self.unk_id)
        return kept

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokenizer) and self._fingerprint == other._fingerprint

    def __hash__(self) -> int:
        return int(self._fingerprint[:15], 16)

    def __reduce__(self) -> tuple[Any, ...]:
        options: dict[str, Any] = {"extra_ids": self._extra_ids, "added_tokens": self._added_tokens}
        return functools.partial(Tokenizer, **options), (self._model,)

    def __repr__(self) -> str:
        return f"<Tokenizer of {self.vocab_size} tokens, {self._fingerprint[:8]}>"


def read_tokenizer(source: hub.Source) -> Tokenizer | None:
    """Returns the tokenizer of a preset, or None if it has no SentencePiece model."""
    arguments = tokenizer_files.read_arguments(source)
    try:
        return None if arguments is None else Tokenizer(**arguments)
    except InputError as error:
        raise InputError(f"{source.name}/{tokenizer_files.MODEL_FILE}: {error}") from None


def _strings(values: Any, kind: str) -> list[str]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"Expected a list of {kind}s, not one {type(values).__name__}. Put it in a list.")
    values = list(values)
    for index, value in enumerate(values):
        if not isinstance(value, str):
            raise InputError(f"A {kind} must be a string, but number {index + 1} is {value!r:.60}.")
        if not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError as error:
                raise InputError(
                    f"{kind.capitalize()} {index + 1} holds {value[error.start]!r}, which is not a Unicode "
                    "character. Check the encoding that it was read with."
                ) from None
    return values
