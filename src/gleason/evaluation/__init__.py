"""Metrics with intervals, for our models and for anyone's predictions."""

from gleason.evaluation.run import evaluate, evaluate_columns
from gleason.evaluation.summary import Evaluation

__all__ = ["Evaluation", "evaluate", "evaluate_columns"]
