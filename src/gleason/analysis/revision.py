"""Measuring a result again after a reviewer's corrections. This needs neither the slide nor the network."""

import numpy as np

from gleason.analysis.measure import measure
from gleason.errors import UsageError
from gleason.geometry import Array
from gleason.labels import GLASS
from gleason.results import Corrections, Measurements, Result
from gleason.results.review import EXCLUDED


def revised_classes(result: Result, corrections: Corrections) -> Array:
    """The result's map of classes as corrected. What is excluded counts as if it were glass."""
    if result.maps is None:
        raise UsageError("this result has no map to correct")
    values = {member.name: member.value for member in result.classes.classes} | {EXCLUDED: GLASS}
    names = {focus.number: focus.name for focus in result.foci} | corrections.focus_classes
    if len(names) > len(result.foci) or set(names.values()) - set(values):
        raise UsageError("a correction names a focus or a class that this result does not have")
    if set(corrections.excluded_cores) - {core.number for core in result.cores}:
        raise UsageError("a correction names a core that this result does not have")
    by_focus = np.array([GLASS, *(values[name] for name in names.values())], np.uint8)
    classes, in_focus = result.maps.classes.copy(), result.maps.foci > 0
    classes[in_focus] = by_focus[result.maps.foci[in_focus]]
    for number in corrections.excluded_cores:
        classes[result.maps.cores == number] = GLASS
    return classes


def remeasure(result: Result, corrections: Corrections) -> Measurements:
    if result.maps is None or result.slide is None:
        return Measurements()
    found = revised_classes(result, corrections)
    return measure(
        found, result.maps.cores, result.cores, result.maps.box, result.slide, result.classes, result.settings
    )
