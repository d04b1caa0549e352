"""seqio preprocessors that cast a benchmark's examples as text, under the original library's names.

Each takes a `tf.data.Dataset` and gives one with the strings `inputs` and `targets`.
"""

from seqio.preprocessors import rekey, tokenize

from t5keras.preprocessors.classes import UNLABELLED, classify, glue, stsb
from t5keras.preprocessors.generation import summarize, translate, translation_prefix
from t5keras.preprocessors.pronouns import definite_pronoun_resolution_simple, wsc_simple
from t5keras.preprocessors.questions import record, squad
from t5keras.preprocessors.ranking import rank_classification
from t5keras.preprocessors.wnli import wnli_simple

__all__ = [
    "UNLABELLED",
    "classify",
    "definite_pronoun_resolution_simple",
    "glue",
    "rank_classification",
    "record",
    "rekey",
    "squad",
    "stsb",
    "summarize",
    "tokenize",
    "translate",
    "translation_prefix",
    "wnli_simple",
    "wsc_simple",
]
