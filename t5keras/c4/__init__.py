"""Builds C4 from Common Crawl's WET files, without TensorFlow.

    from t5keras import c4

    settings = c4.Settings(badwords="en.txt", min_words=3)
    c4.Cleaner(settings).clean(text)              # One page: what is left of it, or None.
    report = c4.build("crawl/*.wet.gz", "data/c4", settings)

`c4.rules` has each rule as a function of plain text. Only `build` needs Apache Beam.
"""

from t5keras.c4 import rules
from t5keras.c4.building import build
from t5keras.c4.cleaner import Cleaner
from t5keras.c4.settings import Settings

__all__ = ["Cleaner", "Settings", "build", "rules"]
