"""The speed of training on features, and of making them.

usage: python benchmarks/features.py epoch WORK [SLIDES]     10,000 slides of 200 x 1,024 features fill 8 GB of disk
       python benchmarks/features.py embed WORK ENCODER SLIDE...     ENCODER is a timm name; WORK must be new
       python benchmarks/features.py int8 WORK ENCODER MANIFEST

`embed` sets `gleason embed` beside a plain timm loop over the same tiles, each as a whole process on all cores.
`int8` grades each slide from its features in full precision and in int8, with a head that learnt from other patients'.
"""

import csv
import os
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

TILES, WIDTH, BATCH = 200, 1024, 32
SCORES = ("benign", "3+3", "benign", "3+4", "4+3", "4+4", "4+5")


def timed(*command):
    """Run a process, and print and return its seconds."""
    started, process = (
        time.perf_counter(),
        subprocess.Popen([sys.executable, *map(str, command)], stdout=subprocess.DEVNULL),
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    seconds, processor = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(f"  {seconds:.1f} s, {processor:.1f} processor-seconds, {usage.ru_maxrss / 1e6:.2f} GB", flush=True)
    return np.array([seconds, processor])


def write_features(work, slides):
    pool = np.random.default_rng(0).normal(size=(slides + TILES, WIDTH)).astype(np.float32)
    (work / "features").mkdir(parents=True)
    for number in range(slides):
        with h5py.File(work / "features" / f"{number}.h5", "w") as file:
            file["features"] = pool[number : number + TILES]
            file["coords"] = [(256 * (tile // 4), 256 * (tile % 4)) for tile in range(TILES)]
            file["coords"].attrs.update(patch_size_level0=256, level0_magnification=20)
    # Few are held out, so that the epoch covers nearly all.
    rows = (f"{n}.svs,{SCORES[n % 7]},p{n},{'validation' if n < 14 else 'train'}" for n in range(slides))
    (work / "scores.csv").write_text("\n".join(["image,score,patient,split", *rows]))


def epoch(work, slides="10000"):
    if not (work / "scores.csv").exists():
        write_features(work, int(slides))
    out = work / f"model-{time.time_ns()}"
    print("gleason train, for one epoch, from reading the manifest to writing the bundle:")
    timed(
        "-m", "gleason", "train", work / "scores.csv", "--features", work / "features", "--set", "epochs=1", "-o", out
    )
    with (out.with_name(f"{out.name}.run") / "curves.csv").open(encoding="utf-8-sig") as file:
        print(f"  of which the epoch took {float(next(csv.DictReader(file))['seconds']):.1f} s")


def plain(work, encoder, *slides):
    """What a user would write with timm, but for finding the tissue, which it takes from our files."""
    import timm
    import torch

    import gleason
    from gleason.geometry import Box

    fixed = timm.models.get_pretrained_cfg(encoder).fixed_input_size
    model = timm.create_model(encoder, pretrained=True, num_classes=0, **({"img_size": 224} if fixed else {})).eval()
    mean, std = (torch.tensor(model.pretrained_cfg[key]) for key in ("mean", "std"))
    for path in map(Path, slides):
        with h5py.File(next(work.glob(f"*/*/{path.stem}.h5"))) as file, gleason.open_slide(path) as slide:
            corners = 224 * np.rint(file["coords"][()] * slide.scale / 224).astype(int)
            tiles = torch.from_numpy(
                np.stack([slide.read_mirrored(Box(x, y, 224, 224), 1) for x, y in corners.tolist()])
            )
        with torch.inference_mode():
            batches = [model(((some / 255 - mean) / std).permute(0, 3, 1, 2)) for some in tiles.split(BATCH)]
        np.save(work / f"{path.stem}.npy", torch.cat(batches).numpy())


def embed(work, encoder, *slides):
    from gleason.training.encoders.opening import EncoderChoice

    name = EncoderChoice(encoder).open().card.name  # downloaded and prepared once, outside the timing
    print("gleason embed:")
    ours = timed("-m", "gleason", "embed", *slides, "--encoder", name, "-o", work)
    print("A plain timm loop:")
    theirs = timed(__file__, "plain", work, encoder, *slides)
    similarities = []
    for path in work.glob("*/*/*.h5"):
        with h5py.File(path) as file:
            similarities += cosines(file["features"][()], np.load(work / f"{path.stem}.npy"))
    print("{:.2f} times as fast; {:.2f} times in processor time".format(*theirs / ours))
    print_similarities(similarities)


def int8(work, encoder, manifest):
    import gleason
    from gleason.datasets import read_manifests

    precisions = ("full", "int8")
    for each in precisions:
        options = ("--encoder", encoder, "--encoder-option", f"precision={each}")
        timed("-m", "gleason", "embed", manifest, *options, "-o", work / each)
    gleason.train(manifest, work / "model", features=work / "full", changes={"folds": 3})
    pairs, similarities = [], []
    for fold in (work / "model.run").glob("fold-*"):
        for entry in read_manifests([fold / "validation.csv"]):
            files = [next((work / each).glob(f"*/*/{entry.image.stem}.h5")) for each in precisions]
            pairs.append([gleason.grade(file, model=fold / "bundle") for file in files])
            with h5py.File(files[0]) as full, h5py.File(files[1]) as rounded:
                similarities += cosines(full["features"][()], rounded["features"][()])
    print_similarities(similarities)
    for name in ("call", "score"):
        changes = [(getattr(full, name), getattr(rounded, name)) for full, rounded in pairs]
        print(f"Another {name}, of {len(pairs)} slides:", [change for change in changes if change[0] != change[1]])
    for name in ("cancer_probability", "tumour_mm2"):
        full, rounded = np.array([[getattr(result, name) for result in pair] for pair in pairs]).T
        moves = np.abs(rounded - full)
        print(f"{name}: {full.mean():.3f} on average, and moves by {moves.mean():.4f}; at most by {moves.max():.4f}")


def cosines(first, second):
    return list((first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1))


def print_similarities(similarities):
    mean, least = np.mean(similarities), min(similarities)
    print(f"Cosine similarity over {len(similarities)} tiles: mean {mean:.4f}, least {least:.4f}")


if __name__ == "__main__":
    {"epoch": epoch, "embed": embed, "plain": plain, "int8": int8}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
