"""What came of a round, in a sentence, a page and a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gleason.datasets.tables.rows import write_table
from gleason.evaluation.observations import Observation, kept_pictures
from gleason.files import write_atomically
from gleason.models import Bundle
from gleason.report.document import Document
from gleason.training.improving.candidates import START, Race
from gleason.training.improving.verdict import AGREEMENT, Verdict, judged, verdict_on

REPORT, CHANGES = "report.html", "changes.csv"

_COLUMNS = ("image", "truth", "before", "after", "judged_by", "label_origin", "patient")
_PICTURED = 100


@dataclass(frozen=True)
class Outcome:
    start: Bundle
    race: Race
    before: Sequence[Observation] = ()
    after: Sequence[Observation] = ()
    """Of the test patients. They are left unseen if no candidate beat the starting model."""

    @cached_property
    def verdict(self) -> Verdict:
        return verdict_on(self.before, self.after)

    @property
    def is_kept(self) -> bool:
        """A model that does less well on the test patients is not kept, even where that may be chance."""
        return self.race.winner is not None and (self.verdict.gain.value or 0) >= 0

    @property
    def sentences(self) -> list[str]:
        """The verdict comes last."""
        if not self.race.winner:
            verdict = self.race.verdict(START)
            cause = f"In cross-validation on {verdict.patients} patients, nothing beat {self.start.card.name}"
            return [f"Verdict: {verdict.word}. {cause}, so the test patients were left unseen. Review more slides."]
        origins = Counter(each.entry.label_origin or "from a manifest" for each in judged(self.before))
        labels = ", ".join(f"{count} {origin}" for origin, count in origins.items())
        said = [f"Chosen: {self.race.best}. Test labels: {labels or 'none'}."]
        if origins["accepted"] or origins["corrected"]:
            said.append("A label that was accepted or corrected leans to the model that the reviewer saw.")
            unbiased = verdict_on(*map(_made_without_the_model, (self.before, self.after)))
            if unbiased.patients:
                said.append(f"By the other labels alone: {unbiased}")
        return [*said, f"Verdict: {self.verdict}"]

    def write(self, run: Path, name: str) -> None:
        """Write `report.html` and `changes.csv`."""
        tested = [(old, new, "test") for old, new in zip(self.before, self.after, strict=True)]
        held_out = zip(self.race.answers[START], self.race.answers[self.race.best], strict=True)
        pairs = [*tested, *((old, new, "cross-validation") for old, new in held_out)]
        changed = [(old, new, side) for old, new, side in pairs if _answer(old) != _answer(new)]
        rows = [_row(*each) for each in changed]
        write_table(run / CHANGES, (dict(zip(_COLUMNS, row, strict=True)) for row in rows), _COLUMNS)

        page = Document(f"{name} against {self.start.card.name}")
        *details, verdict = self.sentences
        page.warning(f"{verdict} {'The model was written.' if self.is_kept else 'No model was written.'}")
        page.text(" ".join([*details, AGREEMENT]))
        page.table("Cross-validation, which chose the model and so flatters it", ("", "Agreement"), self.race.rows)
        page.heading("Slides whose answer changes")
        titles = ("Image", "Truth", "Before", "After", "Judged by")
        page.table(f"{len(rows)} of {len(pairs)} slides", titles, ((row[0].name, *row[1:5]) for row in rows))
        page.legend(self.start.card.labels.classes)
        for old, new, _ in changed[:_PICTURED]:
            if (earlier := old.pictures or kept_pictures(old)) and (later := new.pictures or kept_pictures(new)):
                caption = f"{old.entry.image.name}: from {_answer(old)} to {_answer(new)}"
                page.pictures(caption, {"Image": earlier[0], "Before": earlier[-1], "After": later[-1]})
        write_atomically(run / REPORT, page.html())


def _made_without_the_model(observations: Sequence[Observation]) -> list[Observation]:
    return [each for each in observations if each.entry.label_origin not in ("accepted", "corrected")]


def _row(old: Observation, new: Observation, side: str) -> tuple[Path, str, str, str, str, str, str]:
    entry = old.entry
    return entry.image, str(entry.score or ""), _answer(old), _answer(new), side, entry.label_origin, entry.patient


def _answer(observation: Observation) -> str:
    return str(observation.score or observation.call or "no answer")
