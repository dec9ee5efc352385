"""Setting patients aside for testing, once and for all."""

import logging
from collections.abc import Sequence
from pathlib import Path

from gleason.datasets import Entry, Split, assign_folds
from gleason.datasets.recognition import image_ids, images_among, patient_ids
from gleason.datasets.splits import diagnoses, independent_sources
from gleason.files import write_atomically
from gleason.models import Bundle, run_folder
from gleason.records import Record

TEST_ONE_IN = 4
_FILE = "rounds.json"
_log = logging.getLogger(__name__)


class PatientSides(Record):
    """What earlier rounds settled. It is kept in the output folder, and in the run folder of each round."""

    test: frozenset[str] = frozenset()
    training: frozenset[str] = frozenset()
    """These two hold hashes of patients and of their images, so that renaming either changes no side."""

    @classmethod
    def read(cls, folder: Path) -> "PatientSides":
        return cls.model_validate_json((folder / _FILE).read_bytes()) if (folder / _FILE).exists() else cls()

    def write(self, folder: Path) -> None:
        """Add these to what `folder` remembers."""
        known = PatientSides.read(folder)
        both = PatientSides(**{name: getattr(known, name) | own for name, own in self})
        write_atomically(folder / _FILE, both.model_dump_json(indent=2), durable=True)


class Identities:
    """The ids of some rows' patients and images. Each slide's files are looked at once."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._images = image_ids(entries)
        self._patients = {entry: patient_ids(entry.patient_or_image) for entry in entries}

    def of(self, entries: Sequence[Entry]) -> frozenset[str]:
        images = frozenset(self._images[entry] for entry in entries if entry in self._images)
        return images.union(*(self._patients[entry] for entry in entries))

    def among(self, ids: frozenset[str]) -> set[Entry]:
        """The rows whose patient or image `ids` holds."""
        return {entry for entry, own in self._patients.items() if own & ids}.union(images_among(self._images, ids))


def set_aside(entries: Sequence[Entry], start: Bundle, folder: Path, run: Path) -> Split:
    """Give each new patient a side. Those in `validation` train too, and are held out in turn.

    A model can be judged neither on patients that it has learnt from, nor on images that could be anyone's.
    """
    PatientSides.read(run_folder(start.folder)).write(run)
    PatientSides.read(folder).write(run)
    earlier, sources = PatientSides.read(run), independent_sources(entries)
    ids = Identities(entries)
    learnt = ids.among(start.patient_ids.union(start.card.training_data.images))
    seen = {sources[each] for each in entries if not each.patient or each in learnt}
    test = {sources[each] for each in ids.among(earlier.test)}
    training = {sources[each] for each in ids.among(earlier.training)} - test
    stated = {sources[each] for each in entries if each.split == "test"}
    if too_late := stated & training:
        _log.warning("%d patients are listed for testing, but an earlier round trained on them.", len(too_late))
    test |= stated - training
    training |= {sources[each] for each in entries if each.split} - test

    placed = seen | test | training
    new = diagnoses([each for each in entries if sources[each] not in placed], sources)
    turn = 1 + len(test | training) % TEST_ONE_IN  # so that rounds of one patient do not all go to the same side
    test |= {source for source, fold in assign_folds(new, TEST_ONE_IN, seed=0).items() if fold == turn}
    aside = [each for each in entries if sources[each] in test]
    free = [each for each in entries if sources[each] not in test]
    settled = PatientSides(test=earlier.test | ids.of(aside), training=earlier.training | ids.of(free))
    settled.write(folder)
    settled.write(run)
    return Split(
        train=[each for each in free if sources[each] in seen],
        validation=[each for each in free if sources[each] not in seen],
        test=[each for each in aside if sources[each] not in seen],
    )
