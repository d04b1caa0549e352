"""Scores a model on tasks and on texts, by itself or through `seqio.Evaluator`."""

from t5keras.evaluation.evaluator import evaluate_task, evaluate_texts
from t5keras.evaluation.results import Result
from t5keras.evaluation.seqio_adapters import predict_fn, predict_with_aux_fn, score_fn

__all__ = ["Result", "evaluate_task", "evaluate_texts", "predict_fn", "predict_with_aux_fn", "score_fn"]
