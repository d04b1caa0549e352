"""Metrics for tasks in which several examples belong to one question.

Targets are dicts of a `group` and a `value`, and predictions are dicts of a `value`.
"""

import collections
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from t5keras.metrics.contract import Metric, check_paired, names_of, reports

_Rows = Sequence[Mapping[str, Any]]


def _grouped(
    targets: _Rows, predictions: _Rows, group_key: str, value_key: str
) -> dict[Any, list[tuple[Any, Any]]]:
    """Returns each group's pairs of a target and a prediction."""
    check_paired(targets, predictions)
    groups = collections.defaultdict(list)
    for target, prediction in zip(targets, predictions, strict=True):
        groups[target[group_key]].append((target[value_key], prediction[value_key]))
    return groups


def _apply(metric_fn: Metric, pairs: Sequence[tuple[Any, Any]]) -> dict[str, float]:
    return metric_fn([target for target, _ in pairs], [prediction for _, prediction in pairs])


def mean_group_metric(
    metric_fn: Metric,
    group_key: str = "group",
    value_key: str = "value",
    return_subgroup_scores: bool = False,
) -> Metric:
    """Returns a metric that applies `metric_fn` to each group, and averages over the groups.

    With `return_subgroup_scores`, each group's own values are reported too, as `<group>-<name>`.
    """

    @reports(*names_of(metric_fn))
    def mean_over_groups(targets: _Rows, predictions: _Rows) -> dict[str, float]:
        values = collections.defaultdict(list)
        subgroups = {}
        for group, pairs in _grouped(targets, predictions, group_key, value_key).items():
            for name, value in _apply(metric_fn, pairs).items():
                values[name].append(value)
                subgroups[f"{group}-{name}"] = value
        means = {name: statistics.fmean(found) for name, found in values.items()}
        return {**means, **subgroups} if return_subgroup_scores else means

    return mean_over_groups


def deduplicate_metric(metric_fn: Metric, group_key: str = "group", value_key: str = "value") -> Metric:
    """Returns a metric that applies `metric_fn` to the first example of each group.

    ReCoRD needs it: a query is there once for each of its answers.
    """

    @reports(*names_of(metric_fn))
    def once_a_group(targets: _Rows, predictions: _Rows) -> dict[str, float]:
        groups = _grouped(targets, predictions, group_key, value_key)
        return _apply(metric_fn, [pairs[0] for pairs in groups.values()])

    return once_a_group
