"""Metrics with intervals, for our models and for anyone's predictions."""

from gleason.evaluation.run import Evaluation, evaluate, evaluate_columns

__all__ = ["Evaluation", "evaluate", "evaluate_columns"]
