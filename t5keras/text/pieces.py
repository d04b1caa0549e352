"""Extends a SentencePiece model with sentinels and added tokens.

They become pieces of the model itself. So SentencePiece and TF Text, given the same bytes, give the
same ids, and an added token leaves the spaces around it as they were.
"""

import atexit
import warnings
from collections.abc import Sequence
from typing import Any

import sentencepiece
from google.protobuf.message import DecodeError
from sentencepiece import sentencepiece_model_pb2

from t5keras.errors import InputError

PAD_ID, EOS_ID, UNK_ID = 0, 1, 2
MAX_SENTINELS = 10_000
SPACE = "▁"  # How SentencePiece writes a space.
# No piece can be either of these, so SentencePiece sees a code point that Unicode keeps for internal use.
STAND_INS = {"\0": "\ufdd0", SPACE: "\ufdd1"}

ModelProto: Any = sentencepiece_model_pb2.ModelProto
Piece = ModelProto.SentencePiece

# Above any learned log-probability, so that a new piece wins, and below 0, so that a longer one wins.
_SCORE = -0.125

# sentencepiece 0.2.1 warns as Python exits, and crashes there if warnings are errors.
atexit.register(warnings.filterwarnings, "ignore", "builtin type swigvarlink")


def sentinel(index: int) -> str:
    return f"<extra_id_{index}>"


def is_run_of_spaces(token: str) -> bool:
    """A vocabulary with such a token keeps every space, where others keep one between two words."""
    return len(token) > 1 and not token.strip(" ")


def spelling(token: str) -> str:
    """Returns the piece that stands for a token."""
    return STAND_INS.get(token) or token.replace(" ", SPACE)


def load(model: bytes) -> Any:
    """Returns the SentencePiece processor of a serialized model."""
    try:
        return sentencepiece.SentencePieceProcessor(model_proto=model)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"This is not a whole SentencePiece model ({error}).") from None


def extend(model: bytes, extra_ids: int, added_tokens: Sequence[str]) -> bytes:
    """Returns `model` with the sentinels appended, the last one first, and then `added_tokens`."""
    proto = _parse(model)
    # Listing the pieces takes longer than all the rest, and few models can have a clash.
    known = {piece.piece for piece in proto.pieces} if added_tokens or b"<extra_id_" in model else set()
    for index in reversed(range(extra_ids)):
        if not known.isdisjoint((sentinel(index), SPACE + sentinel(index))):
            raise InputError(f"The SentencePiece model already holds {sentinel(index)}. Set extra_ids=0.")
        proto.pieces.add(piece=SPACE + sentinel(index), score=_SCORE)
    if added_tokens:
        processor = load(model)
        known.update(map(sentinel, range(extra_ids)))
        for token in added_tokens:
            piece = _added_piece(token, processor)
            if piece.piece in known:
                raise InputError(f"{token!r} is in the vocabulary already, so it cannot be an added token.")
            known.add(piece.piece)
            proto.pieces.append(piece)
        if any(map(is_run_of_spaces, added_tokens)):
            proto.normalizer_spec.remove_extra_whitespaces = False
    return proto.SerializeToString()


def _added_piece(token: str, processor: Any) -> Any:
    piece = spelling(token)
    if is_run_of_spaces(token):
        # Likelier than two single spaces, and less likely than one: a word keeps the space before it.
        return Piece(piece=piece, score=1.5 * processor.get_score(processor.piece_to_id(SPACE)) + _SCORE)
    if token in STAND_INS or ("\0" not in token and processor.normalize(token) == SPACE + piece):
        return Piece(piece=piece, score=_SCORE)
    if SPACE in piece or "\0" in piece or not piece:
        raise InputError(
            f"{token!r} cannot be a token. It must not be empty or hold NUL, and unless it is all spaces, a "
            "space in it must stand alone between ordinary characters."
        )
    # Normalization would change this token, as it turns "\n" into a space. It spares user-defined pieces.
    return Piece(piece=piece, score=_SCORE, type=Piece.USER_DEFINED)


def _parse(model: bytes) -> Any:
    try:
        proto = ModelProto.FromString(model)
    except DecodeError:
        proto = ModelProto()
    if not proto.pieces or not proto.HasField("normalizer_spec"):
        raise InputError("This is not a whole SentencePiece model. Copy or train it again.")
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    found = (trainer.pad_id, trainer.eos_id, trainer.unk_id)
    if found != (PAD_ID, EOS_ID, UNK_ID):
        raise InputError(
            f"The SentencePiece model has the ids {found} for padding, EOS and <unk>, and T5 needs "
            "(0, 1, 2). Train it with pad_id=0, eos_id=1, unk_id=2 and bos_id=-1."
        )
    spaces_as_in_t5 = (
        normalizer.add_dummy_prefix
        and normalizer.remove_extra_whitespaces
        and not trainer.treat_whitespace_as_suffix
    )
    if trainer.model_type != trainer.UNIGRAM or not spaces_as_in_t5:
        raise InputError(
            "T5 needs a unigram SentencePiece model that treats spaces in the default way. Train it without "
            "model_type, add_dummy_prefix, remove_extra_whitespaces and treat_whitespace_as_suffix."
        )
    proto.ClearField("self_test_data")  # Its samples may split differently once pieces are added.
    return proto
