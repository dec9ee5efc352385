"""What came of a round, in a sentence, a page and a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

from gleason.datasets.tables.rows import write_table
from gleason.evaluation.methods import described, methods
from gleason.evaluation.observations import Observation, kept_pictures
from gleason.evaluation.run import write_predictions
from gleason.evaluation.summary import Evaluation, Predictor
from gleason.files import Written
from gleason.models import Bundle
from gleason.report.document import Document
from gleason.training.improving.candidates import START, Selection
from gleason.training.improving.verdict import AGREEMENT, Verdict, judged, verdict_on

REPORT, CHANGES = "report.html", "changes.csv"

_COLUMNS = ("image", "truth", "before", "after", "judged_by", "label_origin", "patient")
_PICTURED = 100
_LEANING = {"accepted", "corrected"}
_DESIGN = "{} is that model with {}, chosen by cross-validation and fitted on none of the patients evaluated."


@dataclass(frozen=True)
class Round:
    start: Bundle
    selection: Selection
    before: Sequence[Observation] = ()
    after: Sequence[Observation] = ()
    """Of the test patients. They are left unseen if no candidate beat the starting model."""

    @cached_property
    def verdict(self) -> Verdict:
        return verdict_on(self.before, self.after)

    @cached_property
    def unbiased(self) -> Verdict:
        """By the labels that were made without a model."""
        is_unbiased = [each.entry.label_origin not in _LEANING for each in self.before]
        return verdict_on(list(compress(self.before, is_unbiased)), list(compress(self.after, is_unbiased)))

    @property
    def is_kept(self) -> bool:
        """A model that does less well on the test patients is not kept, even where that may be chance."""
        return bool(self.selection.chosen) and (self.verdict.gain.value or 0) >= 0 and self.unbiased.word != "worse"

    @property
    def sentences(self) -> list[str]:
        """The verdict comes last."""
        if not self.selection.chosen:
            verdict = self.selection.verdicts[START]
            cause = f"In cross-validation on {verdict.patients} patients, nothing beat {self.start.card.name}"
            advice = "Review both benign slides and cancers, of patients who are new to it."
            return [f"Verdict: {verdict.word}. {cause}, so the test patients were left unseen. {advice}"]
        origins = Counter(each.entry.label_origin or "from a manifest" for each in judged(self.before) if each.call)
        labels = ", ".join(f"{count} {origin}" for origin, count in origins.items())
        said = [f"Not tested: {each.entry.image.name}: {each.failure}" for each in self.before if each.failure]
        said.append(f"Chosen: {self.selection.best}. Test labels: {labels or 'none'}.")
        if origins.keys() & _LEANING:
            said.append("A label that was accepted or corrected leans to the model that the reviewer saw.")
            if self.unbiased.patients:
                said.append(f"By the other labels alone: {replace(self.unbiased, more_patients=0)}")
        return [*said, f"Verdict: {self.verdict}"]

    def write(self, run: Path, name: str) -> None:
        """Write `report.html`, `changes.csv`, and the new model's `predictions.csv` for each way of judging it."""
        classes, answers = (self.selection.chosen or self.start).info.classes, self.selection.answers
        sides = {"test": (self.before, self.after), "cross-validation": (answers[START], answers[self.selection.best])}
        for side, (_, after) in sides.items():
            write_predictions(run / side / "predictions.csv", Predictor(name, after, classes), Path())
        pairs = [(old, new, side) for side, both in sides.items() for old, new in zip(*both, strict=True)]
        changed = [(old, new, side) for old, new, side in pairs if _answer(old) != _answer(new)]
        rows = [_row(*each) for each in changed]
        write_table(run / CHANGES, (dict(zip(_COLUMNS, row, strict=True)) for row in rows), _COLUMNS)

        page = Document(f"{name} against {self.start.card.name}")
        *details, verdict = self.sentences
        page.warning(f"{verdict} {'The model was written.' if self.is_kept else 'No model was written.'}")
        page.text(" ".join([*details, AGREEMENT]))
        page.table("Cross-validation, which chose the model and so flatters it", ("", "Agreement"), self.selection.rows)
        if self.after:
            made = f"{described(self.start.card.name, self.start.card)} {_DESIGN.format(name, self.selection.best)}"
            tested = Predictor(name, self.after, classes, description=made)
            page.facts({"Methods": methods(Evaluation(predictor=name, sections={}), [tested])})
        page.heading("Slides whose answer changes")
        titles = ("Image", "Truth", "Before", "After", "Judged by")
        page.table(f"{len(rows)} of {len(pairs)} slides", titles, ((row[0].name, *row[1:5]) for row in rows))
        page.legend(self.start.card.labels.classes)
        for old, new, _ in changed[:_PICTURED]:
            if (earlier := kept_pictures(old)) and (later := kept_pictures(new)):
                caption = f"{old.entry.image.name}: from {_answer(old)} to {_answer(new)}"
                page.pictures(caption, {"Image": earlier[0], "Before": earlier[-1], "After": later[-1]})
        Written(run).write(REPORT, page.html())


def _row(old: Observation, new: Observation, side: str) -> tuple[Path, str, str, str, str, str, str]:
    entry = old.entry
    return entry.image, str(entry.score or ""), _answer(old), _answer(new), side, entry.label_origin, entry.patient


def _answer(observation: Observation) -> str:
    return str(observation.score or observation.call or "no answer")
