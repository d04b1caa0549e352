"""SuperGLUE: eight harder tasks of language understanding, and two diagnostic sets."""

import functools

from t5keras import metrics, postprocessors, preprocessors
from t5keras.declarations import register_classification
from t5keras.registry import add_task
from t5keras.sources import super_glue

register_classification(
    "super_glue_boolq_v102",
    source=super_glue("boolq"),
    template="boolq passage: {passage} question: {question}",
    labels=("False", "True"),
)

register_classification(
    "super_glue_cb_v102",
    source=super_glue("cb"),
    template="cb hypothesis: {hypothesis} premise: {premise}",
    labels=("entailment", "contradiction", "neutral"),
    metrics=[metrics.mean_multiclass_f1(3), metrics.accuracy],
)

register_classification(
    "super_glue_copa_v102",
    source=super_glue("copa"),
    template="copa choice1: {choice1} choice2: {choice2} premise: {premise} question: {question}",
    labels=("choice1", "choice2"),
)

add_task(
    "super_glue_multirc_v102",
    source=super_glue("multirc"),
    preprocessors=[
        functools.partial(
            preprocessors.glue,
            benchmark_name="multirc",
            feature_names=("question", "answer", "paragraph"),
            label_names=("False", "True"),
        )
    ],
    postprocess_fn=postprocessors.multirc,
    metric_fns=[metrics.multirc_f1_over_all_answers, metrics.mean_group_metric(metrics.all_match)],
    prefix="multirc question:",
)

add_task(
    "super_glue_record_v102",
    source=super_glue("record"),
    preprocessors=[preprocessors.record],
    postprocess_fn=postprocessors.record,
    metric_fns=[metrics.deduplicate_metric(functools.partial(metrics.squad, as_in_paper=True))],
    prefix="record query:",
)

for name in ("rte", "axg"):
    register_classification(
        f"super_glue_{name}_v102",
        source=super_glue(name),
        template="rte hypothesis: {hypothesis} premise: {premise}",
        labels=("entailment", "not_entailment"),
    )

register_classification(
    "super_glue_axb_v102",
    source=super_glue("axb"),
    template="rte hypothesis: {sentence2} premise: {sentence1}",
    labels=("entailment", "not_entailment"),
    metrics=[metrics.matthews_corrcoef],
)

register_classification(
    "super_glue_wic_v102",
    source=super_glue("wic"),
    template="wic sentence1: {sentence1} sentence2: {sentence2} word: {word}",
    labels=("False", "True"),
)

# The model learns to name a pronoun's referent, so only examples with the right candidate can train it.
add_task(
    "super_glue_wsc_v102_simple_train",
    source=super_glue("wsc.fixed").only("train"),
    preprocessors=[functools.partial(preprocessors.wsc_simple, correct_referent_only=True)],
    prefix="wsc:",
)

add_task(
    "super_glue_wsc_v102_simple_eval",
    source=super_glue("wsc.fixed").only("validation", "test"),
    preprocessors=[preprocessors.wsc_simple],
    postprocess_fn=postprocessors.wsc_simple,
    metric_fns=[metrics.accuracy],
    prefix="wsc:",
)
