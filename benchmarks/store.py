"""Time a rerun and a review in a folder of 10,000 results, and a change of rule. See docs/speed.md.

python benchmarks/store.py WORK [--results 10000]
"""

import argparse
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gleason
from gleason.cohort import Cohort
from gleason.cohort.identity import SlideFiles, path_from
from gleason.cohort.saving import save_record
from gleason.cohort.storage import load_record
from gleason.results import Corrections
from gleason.results.folder import RECORD
from gleason.synthetic import draw_biopsy, write_pyramid

SLIDES_PER_CASE = 4
# A child's peak memory starts from its parent's, so a small process in between does the measuring.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)
"""


def make_cohort(work: Path, count: int) -> tuple[Path, Path]:
    """A manifest and its output folder. Grading them all would take hours, so all repeat one biopsy's result.

    The slides are small files in place of the graded one: a rerun reads none that is untouched.
    """
    manifest, out = work / "slides.csv", work / "out"
    if manifest.exists():
        return manifest, out
    (work / "scans").mkdir(parents=True)
    lines = []
    for number in range(count):
        (work / f"scans/{number}").mkdir()
        (work / f"scans/{number}/slide.tif").write_bytes(b"II*\0" + str(number).encode())
        lines.append(f"scans/{number}/slide.tif,p{number // SLIDES_PER_CASE},{number % SLIDES_PER_CASE}")
    write_pyramid(work / "biopsy.tiff", draw_biopsy()[0], mpp=1.0)
    (folder,) = gleason.grade_cohort(work / "biopsy.tiff", work / "one")
    original = work / "one" / folder
    for number in range(count):
        copy = out / f"{number}-00000000"
        shutil.copytree(original, copy, copy_function=os.link, ignore=shutil.ignore_patterns(RECORD))
        files = SlideFiles((work / f"scans/{number}/slide.tif",))
        patient = f"p{number // SLIDES_PER_CASE}"
        own = {"order": number, "patient": patient, "case": patient, "part": str(number % SLIDES_PER_CASE)}
        own |= {"content": files.content(), "sample": files.sample, "stamp": files.stamp, "image": str(files.path)}
        own |= {"path": str(files.path), "path_from_out": path_from(out, files.path)}
        save_record(copy, load_record(original).model_copy(update=own))
    manifest.write_text("\n".join(["image,patient,part", *lines]))
    return manifest, out


@contextmanager
def timed(times: list[tuple[float, float]]) -> Iterator[None]:
    """Append the seconds on the clock, and of processor time with that of any child."""

    def now() -> tuple[float, float]:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime

    start = now()
    yield
    end = now()
    times.append((end[0] - start[0], end[1] - start[1]))


def report(name: str, times: list[tuple[float, float]], more: str = "") -> None:
    clock, processor = (statistics.median(each) for each in zip(*times, strict=True))
    print(f"{name:40} {clock:7.3f} s, {processor:7.3f} s of processor time (median of {len(times)}) {more}", flush=True)
    times.clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--results", type=int, default=10_000)
    arguments = parser.parse_args()
    work, times = arguments.work.resolve(), []
    manifest, out = make_cohort(work, arguments.results)

    with timed(times):
        cohort = Cohort.open(out)
    report("open", times)
    for number, row in enumerate(cohort.rows[:: max(1, arguments.results // 15)]):
        corrections = Corrections(confirmed=True, score="4+5", note=f"{time.time()} {number}")
        with timed(times):
            cohort.save_review(row.folder, corrections, row.version)
    report("confirm a review", times)
    with timed(times):
        cohort.read()
    report("look for changes", times)

    command = [sys.executable, "-c", _MEASURE, sys.executable, "-m", "gleason", "grade", manifest, "-o", out]
    with timed(times):
        megabytes = int(subprocess.check_output(command))
    report("rerun", times, f"{megabytes} MB")

    scans = (work / "scans").rename(work / "archive")
    with timed(times):
        gleason.grade_cohort(manifest, out)
    scans.rename(work / "scans")
    report("rerun in Python, with all archived", times)

    for rule in ("max", "isup") * 3:
        with timed(times):
            gleason.grade_cohort(work / "biopsy.tiff", work / "one", rule=rule)
    report("another rule, for one biopsy", times)


if __name__ == "__main__":
    main()
