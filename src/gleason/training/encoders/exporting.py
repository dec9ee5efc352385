"""An encoder as an ONNX graph, in int8 where its features survive that."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from gleason.errors import UsageError
from gleason.features.encoders import tile_encoder
from gleason.geometry import Array
from gleason.inference.tiling import Tiling
from gleason.labels import BENIGN, GLASS, PATTERNS
from gleason.synthetic import draw_tissue
from gleason.training.encoders.building import TileEncoder
from gleason.training.encoders.int8 import TRANSLATIONS, quantise_linear_layers
from gleason.training.onnx.export import quantise, with_fast_stem
from gleason.training.onnx.program import onnx_program

MIN_SIMILARITY = 0.99
_STAIN_STRENGTHS = (0.8, 1.3)


def export_encoder(build: Callable[[], TileEncoder], path: Path, *, int8: bool) -> None:
    """Write the graph: in `int8` only if its features then stay close to torch's, on drawn tissue.

    Quantising spoils a network, and a large one does not fit in memory twice, so `build` makes it anew if need be.
    """
    encoder = build()
    if int8:
        tiles = _drawn_tiles(encoder.tiling, seed=1)
        expected = torch.cat([encoder(torch.from_numpy(tile[None])) for tile in tiles])
        _write_int8(encoder, path)
        del encoder
        found = torch.from_numpy(tile_encoder(path)(tiles))
        if torch.cosine_similarity(found, expected, dim=-1).mean() >= MIN_SIMILARITY:
            return
        encoder = build()
    _export(encoder).save(path)  # which puts weights of over 2 GB in a second file


def _write_int8(encoder: TileEncoder, path: Path) -> None:
    calibration = [tile[None] for tile in _drawn_tiles(encoder.tiling, seed=0)]
    if _weight_count(encoder, nn.Conv2d) > _weight_count(encoder, nn.Linear):
        encoder = with_fast_stem(encoder)
        encoder.body.channels = 4
        path.write_bytes(quantise(_export(encoder).model_proto, calibration))
    else:
        quantise_linear_layers(encoder, map(torch.from_numpy, calibration))
        _export(encoder).save(path)


def _weight_count(network: nn.Module, kind: type[nn.Conv2d | nn.Linear]) -> int:
    return sum(layer.weight.numel() for layer in network.modules() if isinstance(layer, kind))


def _export(encoder: TileEncoder) -> torch.onnx.ONNXProgram:
    example = torch.zeros((1, encoder.tiling.tile, encoder.tiling.tile, 4), dtype=torch.uint8)
    try:
        return onnx_program(encoder, (example,), TRANSLATIONS, input_names=["pixels"], output_names=["features"])
    except torch.onnx.OnnxExporterError as error:
        raise UsageError(
            f"this encoder cannot be exported to ONNX ({str(error.__cause__)[:300]}); make its features with "
            "another tool, such as TRIDENT, and train with --features"
        ) from error


def _drawn_tiles(tiling: Tiling, seed: int) -> Array:
    """Synthetic tiles of each class, pale and dark, some beside glass. Every machine draws the same ones."""
    cells = max(2, round(tiling.tile * tiling.mpp / 8))
    tiles: list[Array] = []
    for strength in _STAIN_STRENGTHS:
        for value in (BENIGN, *PATTERNS):
            mask = np.full((cells, cells), value, np.uint8)
            if len(tiles) % 3 == 1:
                mask[: cells // 2] = GLASS
            drawn = cv2.resize(draw_tissue(mask, seed=100 * seed + len(tiles)), (tiling.tile, tiling.tile))
            tiles.append((255 - (255.0 - drawn) * strength).clip(0, 255).astype(np.uint8))
    return np.stack(tiles)
