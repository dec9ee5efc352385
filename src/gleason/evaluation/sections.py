"""The figures for each kind of truth: pixel masks, whole-image labels and scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gleason.evaluation.intervals import Estimate, auc_estimate, bootstrap, share_estimate
from gleason.evaluation.metrics import (
    RESAMPLES,
    Figures,
    Ranking,
    accuracy,
    cancer_or_benign,
    class_figures,
    confusion_matrix,
    mean_defined,
    quadratic_kappa,
    ratio,
)
from gleason.geometry import Array
from gleason.labels import ClassSet
from gleason.records import Record

GROUP_NAMES = ["benign", *(f"group_{group}" for group in range(1, 6))]


class Section(Record):
    count: int
    patients: int
    classes: list[str]
    confusion: list[list[int]]
    """Rows are the truth. A last, extra row holds cancer of unknown pattern."""
    metrics: dict[str, Estimate]


class Share(NamedTuple):
    """A figure that is the share of hits among some of the observations. Both are a boolean for each observation."""

    hits: Array
    among: Array

    def value(self, weights: Array) -> Array:
        return ratio(weights @ (self.hits & self.among), weights @ self.among)


@dataclass(frozen=True)
class Agreement:
    """Predictions set against one kind of truth, ready to give their figures under any weights."""

    patients: Sequence[str]
    """Of each observation."""
    classes: list[str]
    confusion: Array
    figures: Callable[[Array], Figures]
    shares: dict[str, Share] = field(default_factory=dict)
    """Those of the figures that can have an exact interval."""
    cancer: Ranking | None = None
    """Each observation's probability of cancer, where the predictor gives one."""
    pairs: Array | None = None
    """Of a measurement: the true and the predicted values, as two rows."""

    def section(self, resamples: int = RESAMPLES) -> Section:
        metrics, patients = bootstrap(self.figures, self.patients, resamples), np.array(self.patients)
        for name, share in self.shares.items():
            metrics[name] = share_estimate(metrics[name], share.hits[share.among], patients[share.among])
        if self.cancer:
            name = "cancer_auc" if "cancer_auc" in metrics else "auc"
            metrics[name] = auc_estimate(metrics[name], self.cancer.positive, patients)
        size = len(self.classes)
        rows = self.confusion if self.confusion[size:].any() else self.confusion[:size]
        return Section(
            count=len(patients),
            patients=len(set(self.patients)),
            classes=self.classes,
            confusion=rows.astype(int).tolist(),
            metrics=metrics,
        )


def measure_pixels(confusions: Array, patients: Sequence[str], classes: ClassSet) -> Agreement:
    """From one (classes + 1, classes) confusion matrix per image. Means are over the classes in the truth."""

    def figures(weights: Array) -> Figures:
        confusion = np.tensordot(weights, confusions, 1)
        definite, binary = confusion[..., :-1, :], cancer_or_benign(confusion)
        # Cancer of unknown pattern says nothing about the patterns, but it does count against benign.
        each = [class_figures(binary if index == 0 else definite, index) for index in range(len(classes))]
        by_name = dict(zip(classes.names, each, strict=True)) | {"cancer": class_figures(binary, 1)}
        return {
            "mean_iou": mean_defined([one["iou"] for one in each]),
            "mean_dice": mean_defined([one["f1"] for one in each]),
            "accuracy": accuracy(confusion),
            "kappa": quadratic_kappa(definite),
            "cancer_found": by_name["cancer"]["tpr"],
            **{f"iou_{name}": one["iou"] for name, one in by_name.items()},
            **{f"dice_{name}": one["f1"] for name, one in by_name.items()},
        }

    return Agreement(patients, classes.names, confusions.sum(axis=0), figures)


def measure_classes(truth: Array, predicted: Array, patients: Sequence[str], names: list[str]) -> Agreement:
    """Agreement on ordered classes, such as Grade Groups. A truth of `len(names)` is in none of the figures."""
    shape, known = (len(names) + 1, len(names)), truth < len(names)
    right = truth == predicted
    shares = {"accuracy": Share(right, known)}
    for index, name in enumerate(names):
        shares[f"tpr_{name}"] = Share(right, truth == index)
        shares[f"ppv_{name}"] = Share(right, known & (predicted == index))

    def figures(weights: Array) -> Figures:
        confusion = confusion_matrix(truth, predicted, shape, weights)[..., :-1, :]
        found = {"accuracy": accuracy(confusion), "kappa": quadratic_kappa(confusion)}
        for index, name in enumerate(names):
            of_class = class_figures(confusion, index)
            found |= {f"{kind}_{name}": of_class[kind] for kind in ("tpr", "ppv", "f1")}
        return found

    return Agreement(patients, names, confusion_matrix(truth, predicted, shape), figures, shares)


def measure_patches(truth: Array, probabilities: Array, patients: Sequence[str], classes: ClassSet) -> Agreement:
    """`truth` holds class indices, with `len(classes)` for cancer of unknown pattern."""
    calls = measure_classes(truth, probabilities.argmax(axis=1), patients, classes.names)
    cancer = Ranking(1 - probabilities[:, 0], truth > 0)
    rankings = {name: Ranking(probabilities[:, index], truth == index) for index, name in enumerate(classes.names)}
    known = truth < len(classes)
    shares = {}
    if classes.name != "grade-groups":
        merged = np.add.reduceat(probabilities, [0, 1, 2], axis=1)  # benign, 3, and 4 or 5
        shares["three_class_accuracy"] = Share(merged.argmax(axis=1) == truth.clip(max=2), known)
        shares["accuracy_3_vs_4_5"] = Share((merged[:, 2] > merged[:, 1]) == (truth > 1), known & (truth > 0))

    def figures(weights: Array) -> Figures:
        aucs = {f"auc_{name}": ranking.auc(weights * known) for name, ranking in rankings.items()}
        found = calls.figures(weights) | {"auc": mean_defined(list(aucs.values())), "cancer_auc": cancer.auc(weights)}
        return found | {name: share.value(weights) for name, share in shares.items()} | aucs

    return Agreement(patients, classes.names, calls.confusion, figures, calls.shares | shares, cancer)


def measure_detection(
    truth: Array,
    called: Array,
    patients: Sequence[str],
    probability: Array | None = None,
    suspicious: Array | None = None,
    needs_review: Array | None = None,
) -> Agreement:
    """Cancer or not, from a boolean for each observation. Whatever the predictor does not give is None."""
    everyone, right = np.ones_like(truth), truth == called
    shares = {
        "accuracy": Share(right, everyone),
        "sensitivity": Share(right, truth),
        "specificity": Share(right, ~truth),
        "positive_predictive_value": Share(right, called),
        "negative_predictive_value": Share(right, ~called),
    }
    if suspicious is not None:
        shares["suspicious_share"] = Share(suspicious, everyone)
    if needs_review is not None:
        shares["review_share"] = Share(needs_review, everyone)
        shares["sensitivity_with_review"] = Share(called | needs_review, truth)
        shares["specificity_with_review"] = Share(~called & ~needs_review, ~truth)
    ranking = None if probability is None else Ranking(probability, truth)

    def figures(weights: Array) -> Figures:
        found = {name: share.value(weights) for name, share in shares.items()}
        if ranking is None:
            return found | {"auc": np.full(weights.shape[:-1], np.nan)}
        squared_errors = (ranking.scores - truth) ** 2
        return found | {"auc": ranking.auc(weights), "brier_score": weights @ squared_errors / weights.sum(axis=-1)}

    confusion = confusion_matrix(truth.astype(int), called.astype(int), (2, 2))
    return Agreement(patients, ["benign", "cancer"], confusion, figures, shares, ranking)


def measure_amounts(truth: Array, predicted: Array, patients: Sequence[str]) -> Agreement:
    """Lin's concordance, and Bland and Altman's limits of agreement."""

    def figures(weights: Array) -> Figures:
        count = weights.sum(axis=-1)

        def covariance(first: Array, second: Array) -> Array:
            return weights @ (first * second) / count - (weights @ first) * (weights @ second) / count**2

        errors = predicted - truth
        bias, spread = weights @ errors / count, covariance(truth, truth) + covariance(predicted, predicted)
        reach = 1.96 * np.sqrt(covariance(errors, errors).clip(min=0) * ratio(count, count - 1))
        concordance = ratio(2 * covariance(truth, predicted), spread + bias**2)
        return {"concordance": concordance, "bias": bias, "lower_limit": bias - reach, "upper_limit": bias + reach}

    return Agreement(patients, [], np.zeros((0, 0)), figures, pairs=np.array([truth, predicted]))
