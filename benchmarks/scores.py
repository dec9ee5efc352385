"""Cancer AUC of a model trained on scores alone, on cores composed from the fragments of unseen patients.

usage: python benchmarks/scores.py SHARED OUT ENCODER

The patients of SHARED/data/slides.csv are dealt into three folds, and SHARED/inputs/cores.py composes each fold's
cores: one for each of its cancers, and as many benign ones. Each fold is graded by a model that `gleason train` made
from the scores of the other two folds' cores. What is in OUT already is not made again.
"""

import csv
import importlib.util
import random
import sys
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import gleason
from gleason.geometry import MAP_MPP, Box, Raster
from gleason.labels import BENIGN
from gleason.running.embedding import embed_slides
from gleason.running.inputs import find_inputs
from gleason.running.runner import Runner
from gleason.training.encoders.opening import EncoderChoice

FOLDS, FRAGMENTS, CORE_MPP, RESAMPLES = 3, 5, 0.96, 2000


def load_composer(shared):
    spec = importlib.util.spec_from_file_location("cores", shared / "inputs" / "cores.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def write_rows(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def deal_folds(data):
    """The rows of each fold, evenly by score and site."""
    with (data / "slides.csv").open() as file:
        rows = [row | {key: data / row[key] for key in ("image", "mask")} for row in csv.DictReader(file)]
    random.Random(1).shuffle(rows)
    rows.sort(key=lambda row: (row["score"], row["site"]))
    return [rows[fold::FOLDS] for fold in range(FOLDS)]


def fragments_of_cores(rows):
    """The rows that each core is composed of, drawn as cores.py draws them. A cancer comes first."""
    benign, cancers = ([row for row in rows if (row["score"] == "benign") == kind] for kind in (True, False))
    chance = random.Random(0)
    for number in range(2 * len(cancers)):
        chosen = chance.sample(benign, FRAGMENTS)
        yield [cancers[number // 2], *chosen[1:]] if number % 2 else chosen


def fragment_map(composer, fragments):
    """Each cell of a core, as the position in `fragments` of the one that lies there, or 255."""
    pieces = [
        np.broadcast_to(np.uint8(position), piece.shape)
        for position, row in enumerate(fragments)
        for piece in composer.pieces(row["image"], row["mask"])
    ]
    pixels = np.ascontiguousarray(composer.laid_out(pieces)[..., 0])
    whole = Box(0, 0, *pixels.shape[::-1])
    return Raster(pixels, whole, CORE_MPP).resampled(whole.scaled(CORE_MPP / MAP_MPP), MAP_MPP, nearest=True)


def with_interval(measure, *columns):
    """A figure, and its 95% interval from resampling cores."""
    draws = np.random.default_rng(0).integers(len(columns[0]), size=(RESAMPLES, len(columns[0])))
    low, high = np.nanpercentile([measure(*(column[draw] for column in columns)) for draw in draws], [2.5, 97.5])
    return f"{measure(*columns):.3f} ({low:.3f} to {high:.3f})"


def report(cores):
    fold, is_cancer, site, probability, tumour, inside = map(np.array, zip(*cores, strict=True))
    print(f"{is_cancer.sum()} cores with cancer and {(~is_cancer).sum()} benign")
    print("AUC, folds pooled:", with_interval(roc_auc_score, is_cancer, probability))
    print(
        "AUC of each fold:", [round(roc_auc_score(is_cancer[fold == k], probability[fold == k]), 3) for k in range(3)]
    )
    same_site = site == "karolinska"
    print("AUC without Radboud's cancers:", with_interval(roc_auc_score, is_cancer[same_site], probability[same_site]))
    print(f"Called cancer: {(tumour[is_cancer] > 0).sum()} with cancer and {(tumour[~is_cancer] > 0).sum()} benign")
    share = with_interval(lambda part, whole: part.sum() / whole.sum(), inside[is_cancer], tumour[is_cancer])
    print("Share of the tumour on cancer cores that lies in the cancer fragment:", share)
    found = is_cancer & (tumour > 0)
    print("The same, as a mean over cores:", with_interval(np.mean, inside[found] / tumour[found]))


def main(shared, out, encoder):
    composer, folds = load_composer(shared), deal_folds(shared / "data")
    manifests, features = [out / "cores" / str(fold) / "cores.csv" for fold in range(FOLDS)], out / Path(encoder).name
    for fold, rows in enumerate(folds):
        if not manifests[fold].exists():
            out.mkdir(parents=True, exist_ok=True)
            write_rows(out / f"fold{fold}.csv", rows)
            composer.compose(out / f"fold{fold}.csv", manifests[fold].parent, len(list(fragments_of_cores(rows))))
    inputs = find_inputs(manifests, features)
    embedded = embed_slides(inputs, features, EncoderChoice(encoder).open(), Runner())
    feature_file = {each.entry.image: outcome.path for each, outcome in zip(inputs, embedded, strict=True)}

    cores = []
    for fold, rows in enumerate(folds):
        others = [manifest for manifest in manifests if manifest != manifests[fold]]
        model = gleason.train(others, features / f"model-{fold}", features=features).folder
        for number, fragments in enumerate(fragments_of_cores(rows)):
            result = gleason.grade(feature_file[manifests[fold].with_name(f"{number}.tif")], model=model)
            is_cancer, tumour = bool(number % 2), result.maps.classes > BENIGN
            in_fragment = is_cancer and fragment_map(composer, fragments).crop(result.maps.box, 255).values == 0
            counts = (tumour.sum(), (tumour & in_fragment).sum())
            cores.append((fold, is_cancer, fragments[0]["site"], result.cancer_probability, *counts))
    report(cores)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3])
