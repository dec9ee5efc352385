"""Measure a cross-validated recipe, each image with the fold that never saw it. See docs/model.md.

python benchmarks/accuracy.py BUNDLE.run [MEASURE ...] [--composers FOLDER] [--tumours MANIFEST]
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

import gleason
from gleason import Result, open_slide
from gleason.datasets import Entry, read_manifest, read_truth, write_manifest
from gleason.evaluation.intervals import Estimate, share_estimate
from gleason.evaluation.observations import Observation, observe
from gleason.evaluation.summary import summarise
from gleason.geometry import MAP_MPP, Array, Box
from gleason.labels import BENIGN, CLASS_SETS, UNLABELLED
from gleason.models import Model, load_model
from gleason.scoring import Score

PATTERNS = CLASS_SETS["patterns"]
PATCH_CELLS = 30  # 240 µm, which fits in one of PANDA's patches
PATCHES_PER_IMAGE = 12
RESAMPLES = 1000
MIMICS_SITE = "crc"
CORES_PER_FOLD = 32


def density_of(pixels: Array) -> Array:
    return -np.log((pixels + 1.0) / 256)


def thick(pixels: Array) -> Array:
    """As if a second, out-of-focus section lay under this one."""
    density = density_of(pixels)
    under = cv2.GaussianBlur(np.roll(density, (9, 13), (0, 1)), (0, 0), 2)
    return (255 * np.exp(-0.9 * (density + under))).astype(np.uint8)


POOR_SCANS: dict[str, Callable[[Array], Array]] = {
    "soft": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1.3),
    "pale": lambda pixels: (255 * np.exp(-0.3 * density_of(pixels))).astype(np.uint8),
    "thick": thick,
    "at twice its stated scale": lambda pixels: cv2.resize(pixels, None, fx=2, fy=2),
}


@dataclass(frozen=True)
class Judged:
    fold: str
    entry: Entry
    result: Result

    @property
    def is_cancer(self) -> bool:
        return bool(self.entry.score and self.entry.score.grade_group)

    @property
    def is_right(self) -> bool:
        return self.entry.score is not None and self.result.grade_group == self.entry.score.grade_group

    @property
    def asks(self) -> bool:
        """For review, because of what the model found. Composed tissue also trips the checks on a scan."""
        return any(reason.kind in ("suspicious", "grade") for reason in self.result.review_reasons)


@dataclass(frozen=True)
class Fold:
    folder: Path
    model: Model
    held_out: list[Entry]

    @property
    def slides(self) -> list[Entry]:
        return [entry for entry in self.held_out if entry.score]

    def grade(self, image: Path | Array, mpp: float | None) -> Result:
        return gleason.grade(image, mpp, model=self.model).model_copy(update={"maps": None})

    def judge(self, entries: Sequence[Entry]) -> list[Judged]:
        return [Judged(self.folder.name, entry, self.grade(entry.image, entry.mpp)) for entry in entries]

    def composed(self, program: Path, *arguments: str) -> Path:
        """The folder in which `program` has composed slides from this fold's."""
        slides, out = self.folder / "slides.csv", self.folder / f"composed-{program.stem}"
        if not out.exists():
            write_manifest(slides, self.slides)
            subprocess.run([sys.executable, "-B", program, slides, out, *arguments], check=True)
        return out


def share(name: str, flags: Sequence[bool]) -> None:
    """With an exact 95% interval, which takes the images to be independent."""
    estimate = share_estimate(Estimate(value=np.mean(flags) if flags else None), np.array(flags), np.arange(len(flags)))
    print(f"  {name:52} {sum(flags):3} of {len(flags):3}  {estimate}", flush=True)


def by_fold(title: str, judged: Sequence[Judged], report: Callable[[Sequence[Judged]], None]) -> None:
    for fold in ("", *sorted({each.fold for each in judged})):
        print(f"{title}, {fold or 'all folds'}")
        report([each for each in judged if fold in ("", each.fold)])
    for (truth, called), count in sorted(Counter((str(e.entry.score), e.result.verdict) for e in judged).items()):
        print(f"  {truth} called {called}: {count}")


def report_calls(judged: Sequence[Judged]) -> None:
    benign, cancers = ([each for each in judged if each.is_cancer == kind] for kind in (False, True))
    for call in ("benign", "suspicious", "cancer"):
        share(f"Benign called {call}", [each.result.call == call for each in benign])
    high = [(each.result.grade_group or 0) >= 4 and not each.asks for each in benign]
    share("Benign called Grade Group 4 or 5 with no review", high)
    share("Cancer called cancer", [each.result.call == "cancer" for each in cancers])
    share("Cancer called benign with no review", [each.result.call == "benign" for each in cancers])
    for score in (Score(3, 3), Score(4, 4)):
        share(f"{score} scored {score}", [each.is_right for each in cancers if each.entry.score == score])
    report_reviews(judged)
    observations = [
        Observation(
            Entry(Path(str(number)), score=each.entry.score),
            call=each.result.call,
            cancer_probability=each.result.cancer_probability,
        )
        for number, each in enumerate(judged)
    ]
    print(f"  AUC {summarise(observations, PATTERNS, RESAMPLES)['detection'].metrics['auc']}")


def report_reviews(judged: Sequence[Judged]) -> None:
    share("Right results that ask for review", [each.asks for each in judged if each.is_right])
    share("Wrong results that ask for review", [each.asks for each in judged if not each.is_right])


def fragments(folds: Sequence[Fold]) -> None:
    by_fold("Fragments", [each for fold in folds for each in fold.judge(fold.slides)], report_calls)


def cores(folds: Sequence[Fold], composers: Path) -> None:
    tables = {fold.folder: fold.composed(composers / "cores.py", str(CORES_PER_FOLD)) / "cores.csv" for fold in folds}
    by_fold("Cores", [each for fold in folds for each in fold.judge(read_manifest(tables[fold.folder]))], report_calls)


def mixtures(folds: Sequence[Fold], composers: Path) -> None:
    mixed, small, percent_4 = [], [], {}
    for fold in folds:
        out = fold.composed(composers / "mixtures.py")
        mixed += fold.judge(read_manifest(out / "mixed.csv"))
        small += fold.judge(read_manifest(out / "small.csv"))
        with (out / "mixed.csv").open() as table:
            percent_4 |= {out / row["image"]: int(row["pattern_4_percent"]) for row in csv.DictReader(table)}

    def report_mixed(judged: Sequence[Judged]) -> None:
        for title, percents in (("30 or 70%", (30, 70)), ("10%", (10,))):
            chosen = [each for each in judged if percent_4[each.entry.image] in percents]
            share(f"{title} of pattern 4, scored with 3 and 4", [e.result.score in ("3+4", "4+3") for e in chosen])
            share("  scored 3+3 with no review", [e.result.score == "3+3" and not e.asks for e in chosen])
        share("In the exact Grade Group", [each.is_right for each in judged])
        report_reviews(judged)
        errors: dict[str, list[float]] = defaultdict(list)
        for each in judged:
            errors[each.fold + each.entry.patient].append(abs(each.result.percent["4"] - percent_4[each.entry.image]))
        means = np.array([np.mean(each) for each in errors.values()])
        low, high = np.percentile(np.random.default_rng(0).choice(means, (RESAMPLES, len(means))).mean(1), (2.5, 97.5))
        print(f"  Mean error of percent pattern 4: {means.mean():.1f} ({low:.1f} to {high:.1f})")

    def report_small(judged: Sequence[Judged]) -> None:
        share("Not passed in silence", [each.result.call != "benign" for each in judged if each.is_cancer])
        share("Their twins with no focus, called benign", [each.is_right for each in judged if not each.is_cancer])

    by_fold("Mixed cores", mixed, report_mixed)
    by_fold("Foci of 0.08 mm²", small, report_small)


def pixels_of(entry: Entry) -> Array:
    with open_slide(entry.image, entry.mpp) as slide:
        return slide.read(slide.box(1), 1)


def sample_of(fold: Fold) -> list[Entry]:
    """Every cancer, and every sixth benign slide."""
    cancers = [entry for entry in fold.slides if entry.score != Score(0, 0)]
    return cancers + [entry for entry in fold.slides if entry not in cancers][::6]


def turns(folds: Sequence[Fold]) -> None:
    """Each slide of the sample as it lies, and turned by two random angles."""
    random, changes = np.random.default_rng(0), defaultdict(list)
    for fold in folds:
        for entry in sample_of(fold):
            image = Image.fromarray(pixels_of(entry))
            upright = fold.grade(np.asarray(image), 1).cancer_probability or 0
            for angle in random.uniform(0, 360, 2):
                turned = image.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
                change = abs((fold.grade(np.asarray(turned), 1).cancer_probability or 0) - upright)
                changes["all folds"].append(change)
                changes[fold.folder.name].append(change)
    print("Turned slides whose probability of cancer changes by 0.1 at most")
    for name, found in changes.items():
        share(f"{name}: {max(found):.2f} at most", [change <= 0.1 for change in found])


def poor_scans(folds: Sequence[Fold]) -> None:
    silent: dict[str, list[bool]] = defaultdict(list)
    for fold in folds:
        for entry in sample_of(fold):
            pixels = pixels_of(entry)
            clean = fold.grade(pixels, 1)
            for name, spoil in POOR_SCANS.items():
                result = fold.grade(spoil(pixels), 1)
                is_changed = result.status == "graded" and result.grade_group != clean.grade_group
                for group in (name, "any of them", f"any of them, {fold.folder.name}"):
                    silent[group].append(is_changed and not result.needs_review)
    print("A change of Grade Group with no review")
    for name, flags in sorted(silent.items()):
        share(name, flags)


def mimics(folds: Sequence[Fold]) -> None:
    print("Mimics of cancer")
    judged = [each for fold in folds for each in fold.judge([e for e in fold.held_out if e.site == MIMICS_SITE])]
    for call in ("cancer", "suspicious"):
        share(f"Called {call}", [each.result.call == call for each in judged])
        print("   ", *(each.entry.image.stem for each in judged if each.result.call == call))


def outlines(folds: Sequence[Fold]) -> None:
    """How much of the cancer in the masks is outlined, at each site that has regions."""
    found: dict[str, list[bool]] = defaultdict(list)
    for fold in folds:
        for entry in (entry for entry in fold.held_out if entry.has_mask and not entry.score):
            with open_slide(entry.image, entry.mpp) as slide:
                maps, truth = gleason.grade(slide, model=fold.model).maps, read_truth(entry, slide, MAP_MPP, PATTERNS)
            if maps:
                truth = truth[maps.box.within()]
                is_cancer = (truth > BENIGN) & (truth != UNLABELLED) & (maps.classes > 0)
                found[entry.site] += (maps.classes[is_cancer] > BENIGN).tolist()
    print("Cancer that is outlined:", *(f"{site} {np.mean(cells):.0%};" for site, cells in found.items()))


def tumours(model: Model, entries: Sequence[Entry]) -> None:
    """Images that are all cancer, and that the final model never saw."""
    results = [gleason.grade(entry.image, entry.mpp, model=model, specimen="tma-core") for entry in entries]
    share("Tumours called cancer", [result.call == "cancer" for result in results])
    print("   ", *(f"{result.title}: {result.verdict} ({result.percent.get('4', 0):.0f}% 4);" for result in results))


def patches_of(entry: Entry) -> Iterator[tuple[Array, int]]:
    """Pixels of 1 µm, and a label. A mask gives squares that do not overlap, each benign or mostly one cancer."""
    with open_slide(entry.image, entry.mpp) as slide:
        if not entry.has_mask:
            yield slide.read(slide.box(1), 1), entry.label or BENIGN
            return
        truth = read_truth(entry, slide, MAP_MPP, PATTERNS)
        free = cv2.erode(np.uint8(truth != UNLABELLED), np.ones((PATCH_CELLS,) * 2), anchor=(0, 0), borderValue=0)
        found = []
        while free.any():
            row, column = divmod(int(free.argmax()), free.shape[1])
            box = Box(column, row, PATCH_CELLS, PATCH_CELLS)
            free[(Box(column, row, 1, 1).grown(PATCH_CELLS - 1) & slide.box(MAP_MPP)).within()] = 0
            counts = np.bincount(truth[box.within()].ravel(), minlength=6)
            label = int(counts[2:].argmax()) + 2 if counts[2:].any() else BENIGN
            if counts[label] >= box.area / 2:
                found.append((box.scaled(MAP_MPP), label))
        for index in np.random.default_rng(0).permutation(len(found))[:PATCHES_PER_IMAGE]:
            yield slide.read(found[index][0], 1), found[index][1]


def patches(folds: Sequence[Fold]) -> None:
    """At the sites that a fold left out whole."""
    observations = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "patch.tif")
        for fold in folds:
            known = {MIMICS_SITE, *(entry.site for entry in read_manifest(fold.folder / "train.csv"))}
            for entry in (entry for entry in fold.held_out if entry.site not in known):
                patch = Entry(path, patient=entry.patient or str(entry.image), mpp=1)
                for pixels, label in patches_of(entry):
                    tifffile.imwrite(path, pixels, photometric="rgb")
                    found = observe(replace(patch, label=label), fold.model)
                    observations[entry.site].append(found)
                    observations["all sites"].append(found)
    print("Patches of sites left out")
    for site, found in sorted(observations.items()):
        section = summarise(found, PATTERNS, RESAMPLES)["patches"]
        figures = (f"{name} {section.metrics[name]}" for name in ("cancer_auc", "kappa", "three_class_accuracy"))
        print(f"  {site}: {section.count} patches of {section.patients}; {', '.join(figures)}", flush=True)


def main() -> None:
    measures = {measure.__name__: measure for measure in (fragments, turns, poor_scans, mimics, outlines, patches)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the folder that `gleason train` wrote beside a bundle, with folds")
    parser.add_argument("measures", nargs="*", default=list(measures), help=", ".join(measures))
    parser.add_argument("--composers", type=Path, help="a folder with cores.py and mixtures.py, which compose cores")
    parser.add_argument("--tumours", type=Path, help="a manifest of unseen images of cancer, for the final model")
    arguments = parser.parse_intermixed_args()
    folds = [
        Fold(folder, load_model(folder / "bundle"), read_manifest(folder / "validation.csv"))
        for folder in sorted(arguments.run.glob("fold-*"))
    ]
    if arguments.composers:
        cores(folds, arguments.composers)
        mixtures(folds, arguments.composers)
    if arguments.tumours:
        tumours(load_model(arguments.run.with_suffix("")), read_manifest(arguments.tumours))
    for name in arguments.measures:
        measures[name](folds)


if __name__ == "__main__":
    main()
