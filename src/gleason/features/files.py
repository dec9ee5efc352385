"""Feature files: ours, which follow TRIDENT's layout, and those of TRIDENT, CLAM and STAMP."""

import glob
import json
import math
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import ValidationError

from gleason.errors import ScaleError, SlideError, explain
from gleason.features.card import EncoderCard
from gleason.features.tiles import UNKNOWN_SCALE, TileFeatures, survey_of_tiles
from gleason.files import atomic, content_id
from gleason.geometry import MAP_MPP, Array, Box
from gleason.pictures import from_jpeg, to_jpeg
from gleason.records import Record
from gleason.results import SlideInfo
from gleason.results.provenance import NOMINAL_SCALE
from gleason.results.scan import Quality
from gleason.slides import open_source, slide_path
from gleason.slides.opening import MAX_AREA_MM2
from gleason.tissue import Survey

SUFFIX = ".h5"

_MPP_AT_1X = 10  # by convention, 20x is 0.5 µm/px
_TILE_UM = (16, 4096)
_STAMP_1_PIXELS, _STAMP_1_UM = 224, 256.0  # a tile's side
_CLAM_PIXELS = 256
_SHAPE_TOLERANCE = 0.05  # a slide that was converted may be smaller, or padded to whole tiles
_MAX_VALUES = 2**31
_MAX_LAYERS = 20  # tiles that overlap by three quarters lie 16 deep


class Origin(Record):
    """What our own files add to TRIDENT's layout."""

    format_version: Literal[1] = 1
    content: str
    stamp: str = ""
    """The slide's `content_id` and `file_stamp`."""
    place: str = ""
    """A checksum of the slide's path, which tells a slide that was replaced from another of the same name."""
    slide: SlideInfo
    encoder: EncoderCard
    box: tuple[int, int, int, int]
    quality: Quality


def features_folder(top: Path, encoder: EncoderCard) -> Path:
    """Where TRIDENT would put this encoder's features."""
    magnification, pixels = _nominal_tile(encoder)
    return top / f"{magnification:g}x_{pixels}px_0px_overlap" / f"features_{encoder.name.rpartition('/')[2]}"


def is_feature_file(path: Path) -> bool:
    return path.suffix.lower() == SUFFIX


def feature_files(folder: Path) -> list[Path]:
    """The feature files in and below `folder`. TRIDENT and CLAM keep bare positions under `patches`."""
    found = (path.relative_to(folder) for path in sorted(folder.rglob(f"[!.]*{SUFFIX}")))
    return [folder / path for path in found if "patches" not in path.parts[:-1]]


def write_features(path: Path, tiles: TileFeatures, content: str, stamp: str = "", place: str = "") -> None:
    import h5py  # slow to load

    encoder, survey, slide = tiles.encoder, tiles.survey, tiles.slide
    assert encoder, "only features that were made here are written"
    origin = Origin(
        content=content,
        stamp=stamp,
        place=place,
        slide=slide,
        encoder=encoder,
        box=astuple(survey.box),
        quality=survey.quality,
    )
    magnification, pixels = _nominal_tile(encoder)
    with atomic(path) as scratch, h5py.File(scratch, "w", locking=False) as file:
        file.create_dataset("features", data=tiles.features).attrs["encoder"] = encoder.name
        file.create_dataset("coords", data=tiles.positions).attrs.update(
            patch_size=pixels,
            patch_size_level0=round(tiles.tile_pixels),
            target_magnification=magnification,
            level0_magnification=_MPP_AT_1X / slide.mpp[0],
            level0_width=slide.width,
            level0_height=slide.height,
            overlap=0,
        )
        file.attrs["gleason"] = origin.model_dump_json()
        file.create_dataset("gleason_tissue", data=survey.tissue, compression="gzip")
        file.create_dataset("gleason_unexamined", data=survey.unexamined, compression="gzip")
        file.create_dataset("gleason_overview", data=np.frombuffer(to_jpeg(survey.overview), np.uint8))


def rewrite_origin(path: Path, origin: Origin) -> None:
    import h5py

    with atomic(path) as scratch, h5py.File(shutil.copyfile(path, scratch), "r+", locking=False) as file:
        file.attrs["gleason"] = origin.model_dump_json()


def read_origin(path: Path) -> Origin | None:
    """None for another tool's file."""
    with _opened(path) as file:
        return _origin(file)


def may_be_of(path: Path, slide: tuple[Path, ...]) -> bool:
    """Whether a feature file fits the slide of these files: ours by its content, and TRIDENT's by its shape."""
    with suppress(SlideError), _opened(path) as file:  # a damaged file is named when it is read
        if origin := _origin(file):
            return origin.content == content_id(*slide, known={origin.stamp: origin.content})
        stated = file["coords"].attrs
        if "level0_width" in stated:
            with closing(open_source(slide_path(slide))) as source:
                shape = source.levels[0].width / source.levels[0].height
            return math.isclose(stated["level0_width"] / stated["level0_height"], shape, rel_tol=_SHAPE_TOLERANCE)
    return True


def read_vectors(path: Path) -> Array:
    """The features alone, as (tiles, width)."""
    with _opened(path) as file:
        return _vectors(file)


def read_features(path: Path, mpp: float | None = None) -> TileFeatures:
    """All that a file holds. `mpp` is the slide's level-0 scale, which only our own files store."""
    path = path.resolve()  # the folders round another tool's file are part of what it says
    with _opened(path) as file:
        features, positions = _vectors(file), _rows(file["coords"])
        if not len(features) and not len(positions):
            positions = np.zeros((0, 2))
        if positions.shape != (len(features), 2) or not (np.isfinite(positions).all() and (positions >= 0).all()):
            raise SlideError(f"the coords in {path} are not an x and a y of 0 or more for each tile")
        if origin := _origin(file):
            return _our_features(file, origin, features, positions, mpp)
        if "feats" in file:
            return _stamp_features(file, features, positions, mpp)
        if "patch_size_level0" in file["coords"].attrs:
            return _trident_features(path, file, features, positions, mpp)
        return _clam_features(path, features, positions, mpp)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:  # cluster storage may have no locks
            yield file
    except ValidationError as error:
        raise SlideError(f"{path} is damaged, or from a later release: {explain(error)}") from error
    except (OSError, KeyError, ValueError, TypeError, ZeroDivisionError) as error:
        raise SlideError(f"{path} is damaged, or not a feature file of gleason, TRIDENT, CLAM or STAMP") from error


def _origin(file: Any) -> Origin | None:
    return Origin.model_validate_json(file.attrs["gleason"]) if "gleason" in file.attrs else None


def _vectors(file: Any) -> Array:
    return _rows(file["feats" if "feats" in file else "features"]).astype(np.float32, copy=False)


def _rows(stored: Any) -> Array:
    """A table with a row for each tile. Some tools store it as a batch of one, or without columns if it is empty."""
    shape = stored.shape[1:] if stored.ndim == 3 and len(stored) == 1 else stored.shape
    if not stored.size:
        return np.zeros((0, 0))
    if len(shape) != 2 or stored.size > _MAX_VALUES:
        raise SlideError(f"{stored.name[1:]} in {stored.file.filename} has the shape {shape}, not a row for each tile")
    return stored[()].reshape(shape)


def _our_features(file: Any, origin: Origin, features: Array, positions: Array, mpp: float | None) -> TileFeatures:
    if mpp and not np.allclose(origin.slide.mpp, mpp, rtol=0.01):
        raise ScaleError(f"these features were made at {origin.slide.mpp[0]:.4g} µm/px, not {mpp:g}; embed it again")
    survey = Survey(
        box=Box(*origin.box),
        overview=from_jpeg(file["gleason_overview"][()].tobytes()),
        tissue=file["gleason_tissue"][()],
        unexamined=file["gleason_unexamined"][()],
        quality=origin.quality,
    )
    encoder = origin.encoder
    return TileFeatures(features, positions, encoder.tile_um, origin.slide, survey, encoder.name, encoder)


def _trident_features(path: Path, file: Any, features: Array, positions: Array, mpp: float | None) -> TileFeatures:
    stated = file["coords"].attrs
    folder_name = path.parent.name.removeprefix("features_") if path.parent.name.startswith("features_") else ""
    name = str(file["features"].attrs.get("encoder", folder_name))
    if mpp:
        scale = mpp, "the user"
    elif recorded := _trident_mpp(path):
        scale = recorded, "TRIDENT's wsi_states"
    else:
        scale = _MPP_AT_1X / float(stated["level0_magnification"]), NOMINAL_SCALE
    return _foreign_features("TRIDENT", name, features, positions, float(stated["patch_size_level0"]), *scale)


def _trident_mpp(path: Path) -> float | None:
    """The true scale, from the states that TRIDENT keeps in its job's folder, unless slides of one name differ."""
    scales = set()
    for state in (path.parent.parent.parent / "wsi_states").glob(f"{glob.escape(path.stem)}__{'?' * 12}.json"):
        with suppress(OSError, LookupError, TypeError, ValueError):
            scales.add(float(json.loads(state.read_bytes())["meta"]["mpp"]))
    return scales.pop() if len(scales) == 1 else None


def _stamp_features(file: Any, features: Array, positions: Array, mpp: float | None) -> TileFeatures:
    stated = file.attrs
    if stated.get("unit") == "um":
        tile_um = float(stated.get("tile_size_um") or stated["tile_size"])
    elif "unit" not in stated and not (positions % _STAMP_1_PIXELS).any():
        tile_um, positions = _STAMP_1_UM, positions * (_STAMP_1_UM / _STAMP_1_PIXELS)
    else:
        raise SlideError(f"the positions in {file.filename} are neither in µm nor on the grid of STAMP 1")
    mpp, source = (mpp, "the user") if mpp else (1.0, UNKNOWN_SCALE)
    name = str(stated.get("extractor", ""))
    return _foreign_features("STAMP", name, features, positions / mpp, tile_um / mpp, mpp, source)


def _clam_features(path: Path, features: Array, positions: Array, mpp: float | None) -> TileFeatures:
    if not mpp:
        raise ScaleError(f"{path} does not state its slide's scale; give it with --mpp, or in a manifest's mpp column")
    return _foreign_features("CLAM", "", features, positions, _clam_side(path, positions), mpp, "the user")


def _clam_side(path: Path, positions: Array) -> float:
    """A tile's side in level-0 pixels: from CLAM's file of patches or, without that, the usual step between tiles.

    Raises SlideError if that file lists more tiles. CLAM writes features batch by batch, so a stopped run leaves some.
    """
    patches = path.parent.parent / "patches" / path.name
    if patches.exists():
        with _opened(patches) as file:
            stated, listed = file["coords"].attrs, len(file["coords"])
            if len(positions) < listed:
                raise SlideError(
                    f"{path} holds only {len(positions)} of the {listed} tiles in {patches}; extract its features again"
                )
            if stated["patch_level"] == 0 or "downsample" in stated:
                return float(stated["patch_size"] * np.ravel(stated.get("downsample", 1))[0])
    if not len(positions):
        return _CLAM_PIXELS
    steps = np.abs(np.diff(positions[np.lexsort(positions.T)], axis=0)).max(axis=1)
    if not steps.any():
        raise SlideError(f"the size of the tiles in {path} is not known without {patches}")
    sides, counts = np.unique(steps[steps > 0], return_counts=True)
    return float(sides[counts.argmax()])


def _foreign_features(
    tool: str, encoder_name: str, features: Array, positions: Array, side: float, mpp: float, mpp_source: str
) -> TileFeatures:
    """`side` is a tile's, in level-0 pixels. The slide is taken to end where its tiles do."""
    width, height = np.ceil(positions.max(axis=0, initial=0) + side).tolist()
    if not _TILE_UM[0] <= side * mpp <= _TILE_UM[1] or width * height * (mpp / 1000) ** 2 > MAX_AREA_MM2:
        raise ScaleError(
            f"at {mpp:g} µm/px these are tiles of {side * mpp:.4g} µm on a slide of {width * mpp / 1000:.4g} x "
            f"{height * mpp / 1000:.4g} mm, which is implausible; check --mpp or the manifest's mpp column"
        )
    slide = SlideInfo(
        format=f"{tool} features",
        width=int(width),
        height=int(height),
        mpp=(mpp, mpp),
        mpp_source=mpp_source,
        bounds_origin=(0, 0),
    )
    survey = survey_of_tiles(positions * mpp, side * mpp)
    if len(positions) * (side * mpp / MAP_MPP) ** 2 > _MAX_LAYERS * np.count_nonzero(survey.tissue):
        raise SlideError("its tiles lie on top of each other, so its coords cannot be their positions on the slide")
    return TileFeatures(
        features, positions, side * mpp, slide, survey, encoder_name, is_cut_by_magnification=tool != "STAMP"
    )


def _nominal_tile(encoder: EncoderCard) -> tuple[float, int]:
    """The magnification at which tiles are cut, and their side in pixels before any resizing."""
    mpp = encoder.settings.mpp if encoder.source == "pretrained" else encoder.tiling.mpp
    return round(_MPP_AT_1X / mpp, 2), round(encoder.tile_um / mpp)
