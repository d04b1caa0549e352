"""How a user asks one of our models."""

from typing import Any


def generate(
    model: Any, inputs: list[str], batch_size: int | None, num_beams: int, max_length: int
) -> list[str]:
    # The libraries' length penalties have different formulas, which agree only at 0.
    options = {"num_beams": num_beams, "max_length": max_length, "verbose": 0}
    options |= {"length_penalty": 0.0} if num_beams > 1 else {}
    if batch_size == 1:
        return [model.generate(text, **options) for text in inputs]
    return model.generate(inputs, batch_size=batch_size, **options)
