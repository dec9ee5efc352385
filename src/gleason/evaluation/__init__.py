"""Metrics with intervals, for our models and for anyone's predictions."""

from gleason.evaluation.evaluate import Evaluation, evaluate, evaluate_columns

__all__ = ["Evaluation", "evaluate", "evaluate_columns"]
