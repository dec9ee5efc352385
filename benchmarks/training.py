"""Time training: its start, and how many patches a second it takes. See docs/speed.md.

python benchmarks/training.py MANIFEST... [--set KEY=VALUE]... [--copies N]
"""

import argparse
import resource
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gleason.cli.options import parse_changes
from gleason.datasets import read_manifests
from gleason.slides import open_source
from gleason.training.devices import accelerator
from gleason.training.from_masks.examples import load_examples
from gleason.training.from_masks.network import train_network
from gleason.training.from_masks.sampling import make_plan
from gleason.training.loop import Run
from gleason.training.recipe import load_recipe


def decoding_seconds(entries) -> float:
    started = time.process_time()
    masks = [path for entry in entries for path in entry.masks if path and path.suffix in (".png", ".tif", ".tiff")]
    for path in masks:
        with closing(open_source(path)) as source:
            level = source.levels[0]
            for column, row in level.tiles(level.box):
                source.read_tile(level, column, row)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifests", type=Path, nargs="+")
    parser.add_argument("--set", action="append", dest="changes", help="a change to the compact recipe")
    parser.add_argument("--copies", type=int, default=1, help="read every row this many times, as new patients")
    arguments = parser.parse_args()
    recipe = load_recipe("compact", parse_changes(arguments.changes))
    rows = read_manifests(arguments.manifests)
    entries = [replace(row, patient=f"{row.patient} {copy}") for copy in range(arguments.copies) for row in rows]

    loaded = time.process_time()
    examples = load_examples(entries, recipe)
    plan = make_plan(examples, examples, recipe)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Start on {len(entries)} images: {time.process_time() - loaded:.1f} processor-seconds, {gigabytes:.1f} GB")
    print(f"  Imports took {loaded:.1f} more. Decoding the masks alone takes {decoding_seconds(entries):.1f}.")

    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        curves = train_network(plan, recipe, Run(Path(folder), "benchmark"), Path(folder, "features")).curves
        seconds = time.perf_counter() - started
    per_epoch = len(plan.epoch(0)) * (2 if recipe.objective.consistency else 1)
    print(f"On {accelerator().device}, each view counting as a patch:")
    print(f"  {per_epoch * len(curves) / seconds:,.0f} patches a second over {seconds:.1f} s, all included")
    for name, epochs in (("all epochs", curves), ("after the first epoch", curves[1:])):
        if stepping := sum(epoch["seconds"] for epoch in epochs):
            print(f"  {per_epoch * len(epochs) / stepping:,.0f} in the steps of {name}")


if __name__ == "__main__":
    main()
