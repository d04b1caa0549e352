"""Correlations between predicted and true numbers, from -100 to 100.

Where either side is constant, as an untrained model's outputs are, they are 0. SciPy's NaN would spoil
every average, and compare with no other checkpoint's score.
"""

from collections.abc import Sequence

from t5keras.metrics.contract import check_numbers, reports


def _both_vary(targets: Sequence[float], predictions: Sequence[float]) -> bool:
    check_numbers(targets, predictions)
    return len(set(targets)) > 1 and len(set(predictions)) > 1


@reports("pearson_corrcoef")
def pearson_corrcoef(targets: Sequence[float], predictions: Sequence[float]) -> dict[str, float]:
    """The linear correlation."""
    from scipy.stats import pearsonr

    value = pearsonr(targets, predictions).statistic if _both_vary(targets, predictions) else 0
    return {"pearson_corrcoef": 100 * float(value)}


@reports("spearman_corrcoef")
def spearman_corrcoef(targets: Sequence[float], predictions: Sequence[float]) -> dict[str, float]:
    """The correlation of the ranks."""
    from scipy.stats import spearmanr

    value = spearmanr(targets, predictions).statistic if _both_vary(targets, predictions) else 0
    return {"spearman_corrcoef": 100 * float(value)}
