"""Options that several commands share."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from gleason.errors import UsageError

Out = Annotated[Path, Option("--out", "-o", help="The folder to write to.")]
Manifests = Annotated[list[Path], Argument(help="Tables with a row per image.")]
Model = Annotated[str | None, Option(metavar="BUNDLE", help="A model bundle, in place of the built-in one.")]
Mpp = Annotated[float | None, Option(help="µm per pixel, in place of each file's own scale.")]
Specimen = Annotated[
    Literal["biopsy", "resection", "tma-core", "tma"] | None,
    Option(help="What the images show. By default, what they were last graded as, or else biopsy."),
]
Rule = Annotated[Literal["isup", "max"], Option(help="The clinical rules, or the highest class of any pixel.")]
Cleanup = Annotated[float, Option(help="With --rule max: first remove findings thinner than this many µm.")]
Device = Annotated[Literal["cpu", "cuda"], Option(help="Where the network runs.")]
Cores = Annotated[int | None, Option(min=1, help="CPU cores to use; by default all that are allowed.")]
Timeout = Annotated[
    float | None,
    Option(min=1, max=1e6, help="Seconds before a slide is given up: an hour, or a day with a pretrained encoder."),
]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler to work on.")]
Recipe = Annotated[str, Option(metavar="NAME|FILE", help="A named recipe, or a TOML or JSON file.")]
Changes = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one field of the recipe.")]
Smoke = Annotated[bool, Option("--smoke", help="Only check that all runs: a few steps from random weights.")]


def parse_pairs(option: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for pair in given or []:
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"{option} {pair} is not of the form KEY=VALUE: it has no =")
        pairs[key.strip()] = value
    return pairs


def parse_changes(changes: list[str] | None) -> dict[str, object]:
    """Values stay text for the recipe to convert, but for lists and null, which are JSON."""
    pairs = parse_pairs("--set", changes).items()
    try:
        return {key: json.loads(value) if value.startswith("[") or value == "null" else value for key, value in pairs}
    except json.JSONDecodeError as error:
        raise UsageError(f"--set: the list {error.doc} is not JSON: {error}") from error
