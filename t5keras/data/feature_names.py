"""The names of the model's features, and those that seqio's and Mesh TensorFlow's packers give them."""

import re
from collections.abc import Mapping
from typing import Any

from t5keras.errors import InputError

NAMES = (
    "encoder_input_tokens",
    "encoder_segment_ids",
    "decoder_input_tokens",
    "decoder_target_tokens",
    "decoder_segment_ids",
    "decoder_loss_weights",
    "decoder_causal_attention",
    "decoder_sample_weights",  # Keras's `sample_weight`, for each token, so that it is packed with the rest.
)

_TOKENS = {"inputs": "encoder_input_tokens", "targets": "decoder_target_tokens"}
_SIDES = {key: name.split("_")[0] for short, name in _TOKENS.items() for key in (short, name)}


def _derived(*suffixes: str) -> dict[str, str]:
    """A packer adds suffixes to each key that it packs. Maps each such name to its side's segment ids."""
    return {f"{key}_{suffix}": f"{side}_segment_ids" for key, side in _SIDES.items() for suffix in suffixes}


SEGMENTS = _derived("segment_ids", "segmentation")
# Examples lie unbroken in a row, so their segment ids say all that their positions do.
_POSITIONS = {
    **_derived("positions", "position"),
    **{f"{side}_positions": f"{side}_segment_ids" for side in ("encoder", "decoder")},
}
_NOT_FOR_THE_LOSS = {"target_suffix_weights"}  # seqio marks with it the tokens that an evaluator scores.
_LOOKS_LIKE_A_FEATURE = re.compile(
    r"(encoder|decoder)_.*|(input|target)s?_.*(segment|position|weight|mask|attention).*"
    r"|segment_ids|positions|position_ids|(loss|sample)_weights?|(attention|loss|padding)_mask"
)


def are_features(value: Any) -> bool:
    return isinstance(value, Mapping) and any(name in NAMES or name in SEGMENTS for name in value)


def renamed(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the features among `fields`, under the model's names. One that is not understood is an error.

    >>> renamed({"targets": [5, 1, 6, 1], "targets_segmentation": [1, 1, 2, 2], "idx": 7})
    {'decoder_segment_ids': [1, 1, 2, 2], 'decoder_target_tokens': [5, 1, 6, 1]}
    """
    found = {ours: fields[name] for name, ours in SEGMENTS.items() if name in fields}
    if found and not any(name in fields for name in _TOKENS.values()):
        found |= {ours: fields[name] for name, ours in _TOKENS.items() if name in fields}
    found |= {name: fields[name] for name in NAMES if name in fields}
    for name in map(str, fields):
        if name in _POSITIONS:
            if _POSITIONS[name] not in found:
                raise InputError(
                    f"The feature {name} is for packed rows, which need {_POSITIONS[name]} too. "
                    "If each row is one example, leave it out."
                )
        elif name not in (*NAMES, *SEGMENTS, *_NOT_FOR_THE_LOSS) and _LOOKS_LIKE_A_FEATURE.fullmatch(name):
            raise InputError(
                f"The model does not understand the feature {name}, and would ignore it. Leave it out, or "
                f"use one of {', '.join(NAMES[:-1])}. Id 0 is padding."
            )
    return found
