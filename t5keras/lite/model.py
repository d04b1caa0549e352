"""A LiteRT export as a model that reads and writes text."""

import os

from t5keras import storage
from t5keras.errors import InputError
from t5keras.inference.answers import Answers
from t5keras.lite import files
from t5keras.lite.network import Network
from t5keras.lite.runner import Runner
from t5keras.settings import whole_number

_MOST_THREADS = 8


class LiteT5(Answers):
    """Has `T5`'s `generate`, `score` and `classify`, and imports no TensorFlow. It does not sample.

    ```python
    model = t5keras.LiteT5("exported")
    model.generate("translate English to German: That is good.", num_beams=4)   # 'Das ist gut.'
    ```

    Args:
        folder: What `export(folder, format="litert")` wrote.
        threads: By default, one for each core that the process may use, up to 8.
    """

    def __init__(self, folder: storage.Path, threads: int | None = None) -> None:
        if not isinstance(folder, str | os.PathLike):
            raise InputError(f"LiteT5 takes the folder of an export, not {folder!r}.")
        if threads is None:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
            threads = min(cores or 1, _MOST_THREADS)
        folder = os.path.expanduser(folder)
        self.config, tokenizer, settings = files.read_description(folder)
        self._take_text(self.config, tokenizer, settings)
        network = Network(os.path.join(folder, files.MODEL_FILE), self.config, whole_number("threads", threads))
        self._generator = self._scorer = Runner(network, tokenizer.vocab_size)
