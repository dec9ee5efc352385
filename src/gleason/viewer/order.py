"""Which slide to review next, and the audit of those that the model passed without a doubt."""

from collections.abc import Sequence

import numpy as np

from gleason.evaluation.intervals import Estimate, share_estimate
from gleason.files import checksum
from gleason.results import Row

_AUDIT_ONE_IN = 5  # of the slides that were passed, and of the places in the list


def learning_order(rows: Sequence[Row]) -> list[str]:
    """The folders, from the model's least sure answer down, with the audit's mixed in. No review changes it."""
    audited = _audited(rows)
    by_doubt = sorted(rows, key=lambda row: max(row.result.group_probabilities, default=1))
    places = {row.folder: float(place) for place, row in enumerate(by_doubt)}
    places |= {row.folder: (_AUDIT_ONE_IN - 1) * number - 0.5 for number, row in enumerate(audited, 1)}
    return sorted(places, key=places.__getitem__)


def audit_in_words(rows: Sequence[Row]) -> str:
    """Only a reading of the present result counts, since a later model may have learnt from an earlier reading."""
    audited = _audited(rows)
    read = [row for row in audited if row.confirmed and row.confirmed.is_for(row.result) and row.final.call]
    if not read:
        return f"Audit: no slide is confirmed yet, of {len(audited)} drawn from those passed without a doubt."
    missed = np.array([row.final.call != "benign" for row in read])
    # A patient counts once, so that the interval is exact.
    patients = np.unique([row.result.patient or row.folder for row in read], return_inverse=True)[1]
    misses = np.bincount(patients, missed) > 0
    rate = share_estimate(Estimate(value=misses.mean()), misses, np.arange(len(misses)))
    return (
        f"Audit of slides passed as benign: a miss in {misses.sum()} of {len(misses)} patients, "
        f"{rate.value:.0%} (95% interval {rate.low:.0%} to {rate.high:.0%})."
    )


def _audited(rows: Sequence[Row]) -> list[Row]:
    """A random sample, in random order, that stays as it is when slides are added."""
    lots = {row.folder: int(checksum(row.folder)[:8], 16) for row in rows}
    passed = [row for row in rows if row.result.call == "benign" and not row.result.needs_review]
    return sorted((row for row in passed if lots[row.folder] % _AUDIT_ONE_IN == 0), key=lambda row: lots[row.folder])
