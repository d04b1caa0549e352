"""Our LiteRT export, through the public interface."""

import importlib.metadata
from typing import Any

import t5keras
from peers.asking import generate


class Runner:
    version = f"LiteRT {importlib.metadata.version('ai-edge-litert')}"

    def __init__(self, folder: str, threads: int) -> None:
        self._model = t5keras.LiteT5(folder, threads)

    def warm_up(self, inputs: list[str], *options: Any) -> str:
        self.generate(inputs[:2], *options)
        return ""

    def generate(
        self, inputs: list[str], batch_size: int | None, num_beams: int, max_length: int
    ) -> list[str]:
        return generate(self._model, inputs, batch_size, num_beams, max_length)
