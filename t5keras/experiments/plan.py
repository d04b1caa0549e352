"""Reads and checks all that a run is given. It is quick: it needs neither TensorFlow nor the weights."""

import dataclasses

from t5keras.errors import InputError
from t5keras.experiments.model_folder import check_model_folder
from t5keras.experiments.recipe import Recipe
from t5keras.experiments.splits import Split, read_splits
from t5keras.presets.load import open_preset
from t5keras.settings import Settings
from t5keras.text.template import Template

_SHORTEST_LIMIT = 16


@dataclasses.dataclass(frozen=True)
class Plan:
    """A recipe with its examples, the settings to save with the model, and the tokens to add to it."""

    recipe: Recipe
    train: Split
    validation: Split | None
    settings: Settings
    new_tokens: list[str]


def make_plan(recipe: Recipe) -> Plan:
    check_model_folder(recipe.model_dir, recipe.overwrite)
    preset = open_preset(recipe.model)
    tokenizer, saved = preset.tokenizer, preset.settings
    if tokenizer is None:
        raise InputError(f"{recipe.model} has no spiece.model, so it cannot read text. Copy its own in.")
    template = recipe.template or (Template(saved.template) if saved.template else None)
    train, validation = read_splits(recipe, template)

    splits = [train, validation] if validation else [train]
    inputs = [text for split in splits for text in split.texts(template)]
    targets = [text for split in splits for text in split.targets]
    new_tokens = []
    if recipe.add_tokens:
        new_tokens = tokenizer.unknown_characters(inputs + targets)
        if "\n" not in tokenizer.added_tokens and any("\n" in target for target in targets):
            new_tokens.append("\n")
        tokenizer = tokenizer.with_tokens(new_tokens)

    # Twice the longest target leaves room for new inputs, and still ends an output that runs on.
    longest = max(map(len, tokenizer.encode_batch(targets)))
    target_length = recipe.target_length or saved.target_length
    max_length = min(max(2 * longest, _SHORTEST_LIMIT), target_length)
    settings = Settings(
        template=template.text if template else None,
        input_length=recipe.input_length or saved.input_length,
        target_length=target_length,
        decoding=saved.decoding.replace(max_length=max_length),
    )
    return Plan(recipe, train, validation, settings, new_tokens)
