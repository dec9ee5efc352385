"""How often the scan checks ask for review of clean slides, and what they cost.

usage: python benchmarks/scans.py MANIFEST...
"""

import sys
import time
from pathlib import Path

from gleason import open_slide
from gleason.datasets import Entry, read_manifest
from gleason.errors import NotGradableError
from gleason.geometry import CELL_MM2, without_specks
from gleason.thresholds import SMALLEST_FOCUS_MM2
from gleason.tissue import inspect_tissue, survey_slide


def complaints_about(entry: Entry) -> list[str]:
    with open_slide(entry.image, entry.mpp) as slide:
        try:
            survey = inspect_tissue(slide, survey_slide(slide), threads=1)
        except NotGradableError as error:
            return [str(error)]
    if without_specks(survey.unexamined > 0, SMALLEST_FOCUS_MM2 / CELL_MM2).any():
        return [f"Unexamined mm²: {survey.unexamined_mm2}.", *survey.quality.doubts]
    return list(survey.quality.doubts)


def main() -> None:
    for manifest in map(Path, sys.argv[1:]):
        entries, flagged, start = read_manifest(manifest), 0, time.process_time()
        for row, entry in enumerate(entries, 1):
            if complaints := complaints_about(entry):
                flagged += 1
                print(f"  row {row}, {entry.image.name}:", *complaints)
        seconds = (time.process_time() - start) / len(entries)
        print(f"{manifest.name}: {flagged} of {len(entries)} flagged, at {seconds:.3f} s of processor time each")


if __name__ == "__main__":
    main()
