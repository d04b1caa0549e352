"""GLUE: nine tasks of sentence understanding, and a diagnostic set."""

from t5keras import postprocessors, preprocessors
from t5keras.declarations import register_classification
from t5keras.metrics import (
    accuracy,
    f1_score_with_invalid,
    matthews_corrcoef,
    pearson_corrcoef,
    spearman_corrcoef,
)
from t5keras.registry import add_task
from t5keras.sources import glue

register_classification(
    "glue_cola_v002",
    source=glue("cola"),
    template="cola sentence: {sentence}",
    labels=("unacceptable", "acceptable"),
    metrics=[matthews_corrcoef],
)

register_classification(
    "glue_sst2_v002",
    source=glue("sst2"),
    template="sst2 sentence: {sentence}",
    labels=("negative", "positive"),
)

register_classification(
    "glue_mrpc_v002",
    source=glue("mrpc"),
    template="mrpc sentence1: {sentence1} sentence2: {sentence2}",
    labels=("not_equivalent", "equivalent"),
    metrics=[f1_score_with_invalid, accuracy],
)

register_classification(
    "glue_qqp_v002",
    source=glue("qqp"),
    template="qqp question1: {question1} question2: {question2}",
    labels=("not_duplicate", "duplicate"),
    metrics=[f1_score_with_invalid, accuracy],
)

add_task(
    "glue_stsb_v002",
    source=glue("stsb"),
    preprocessors=[preprocessors.stsb],
    postprocess_fn=postprocessors.string_to_float,
    metric_fns=[pearson_corrcoef, spearman_corrcoef],
    prefix="stsb sentence1:",
)

for name in ("mnli", "mnli_matched", "mnli_mismatched", "ax"):
    register_classification(
        f"glue_{name}_v002",
        source=glue(name),
        template="mnli hypothesis: {hypothesis} premise: {premise}",
        labels=("entailment", "neutral", "contradiction"),
        metrics=[matthews_corrcoef if name == "ax" else accuracy],
    )

register_classification(
    "glue_qnli_v002",
    source=glue("qnli"),
    template="qnli question: {question} sentence: {sentence}",
    labels=("entailment", "not_entailment"),
)

register_classification(
    "glue_rte_v002",
    source=glue("rte"),
    template="rte sentence1: {sentence1} sentence2: {sentence2}",
    labels=("entailment", "not_entailment"),
)

register_classification(
    "glue_wnli_v002",
    source=glue("wnli"),
    template="wnli sentence1: {sentence1} sentence2: {sentence2}",
    labels=("not_entailment", "entailment"),
)

# The paper never trains on WNLI. It asks a model that has learnt WSC, in WSC's form.
add_task(
    "glue_wnli_v002_simple_eval",
    source=glue("wnli").only("validation", "test"),
    preprocessors=[preprocessors.wnli_simple],
    postprocess_fn=postprocessors.wsc_simple,
    metric_fns=[accuracy],
    prefix="wsc:",
)
