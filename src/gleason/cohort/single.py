"""Grading or embedding one image in memory."""

from os import PathLike
from pathlib import Path

from PIL import Image

from gleason.cohort.identity import SlideFiles
from gleason.datasets import Entry
from gleason.errors import UsageError
from gleason.features.embedding import embed_slide
from gleason.features.tiles import TileFeatures
from gleason.files import StrPath, as_text
from gleason.geometry import Array
from gleason.grading import grade_entry, grade_slide
from gleason.inference.graphs import Device
from gleason.models import Model, encoder_of, load_bundle, model_for_run
from gleason.results import Result, Settings
from gleason.scoring import Rule, Specimen
from gleason.slides import Slide, array_slide, open_slide, slide_files
from gleason.threads import usable_cpus

AnyImage = StrPath | Array | Image.Image | Slide


def grade(
    path: AnyImage,
    mpp: float | None = None,
    *,
    model: Model | StrPath | None = None,
    specimen: Specimen = "biopsy",
    rule: Rule = "isup",
    cleanup_um: float = 0,
    device: Device | None = None,
) -> Result:
    """The result of a file, an RGB array, a PIL image or an open slide. Nothing is written.

    Give a `model` from `load_model` to load it only once. Raises GleasonError if the image cannot be read or has
    no scale.
    """
    if specimen == "tma":
        raise UsageError("a whole microarray has a result per core: use grade_cohort")
    settings = Settings(specimen=specimen, rule=rule, cleanup_um=cleanup_um)
    source = _file_or_slide(path, mpp)
    loaded = model_for_run(model, device)
    if isinstance(source, Slide):
        return grade_slide(source, loaded, settings, usable_cpus())
    (result,), _ = grade_entry(Entry(Path(source), mpp=mpp), loaded, settings, usable_cpus())
    files = SlideFiles(slide_files(source))
    return result.model_copy(update={"path": as_text(files.path), "sample": files.sample})


def tile_features(image: AnyImage, mpp: float | None = None, *, model: StrPath | None = None) -> TileFeatures:
    """An image's tiles as a bundle's encoder sees them: their `features`, and their `positions` in level-0 pixels."""
    source, encoder = _file_or_slide(image, mpp), encoder_of(load_bundle(model))
    if isinstance(source, Slide):
        return embed_slide(source, encoder, usable_cpus())
    with open_slide(source, mpp) as slide:
        return embed_slide(slide, encoder, usable_cpus())


def _file_or_slide(image: AnyImage, mpp: float | None) -> StrPath | Slide:
    if isinstance(image, Slide) and mpp is not None:
        raise UsageError("an open slide already has its scale; give mpp to open_slide instead")
    return image if isinstance(image, str | PathLike | Slide) else array_slide(image, mpp)
