"""The encoder that goes with a bundle: the one under its head, or else its own network."""

from dataclasses import dataclass
from pathlib import Path

from gleason.errors import UsageError
from gleason.features.card import EncoderCard
from gleason.features.encoders import ENCODER_GRAPHS, Encode, Encoder, FetchedEncoder, ForeignEncoder
from gleason.geometry import Array
from gleason.inference.graphs import Device, open_graph, with_fourth_channel
from gleason.inference.tiling import Tiling
from gleason.models.bundle import Bundle, load_bundle

_BUNDLE_TILE_UM = 128


@dataclass(frozen=True)
class BundledEncoder(Encoder):
    """A bundle's own network or, if the bundle is a head, its copy of another's."""

    folder: Path

    def graph(self, device: Device) -> bytes:
        bundle = load_bundle(self.folder)
        return bundle.read(ENCODER_GRAPHS[device]) if bundle.card.encoder else bundle.graph(device)

    def require(self) -> None:
        self.graph(self.device)

    def load(self) -> Encode:
        tiling = self.card.tiling
        session = open_graph(self.graph(self.device), self.device, tiling)

        def encode(pixels: Array) -> Array:
            (cells,) = session.run(["features"], {"pixels": with_fourth_channel(pixels)})
            # The network gives several cells of features for each tile, and they are averaged.
            rows, columns = ((side - 2 * tiling.margin) // tiling.stride for side in pixels.shape[1:3])
            by_tile = cells.reshape(len(cells), rows, cells.shape[1] // rows, columns, -1, cells.shape[3])
            return by_tile.mean(axis=(2, 4))

        return encode


def encoder_of(bundle: Bundle, device: Device = "cpu") -> Encoder:
    """The encoder under a bundle's head or, if it has no head, that of the bundle's own network."""
    card = bundle.card.encoder or _own_encoder(bundle)
    if card.source == "bundle":
        return BundledEncoder(card, device, bundle.folder.resolve())
    if card.source == "features":
        return ForeignEncoder(card, device)
    carried = FetchedEncoder(card, device, bundle.folder.resolve())
    return carried if carried.checksum_file.exists() else FetchedEncoder(card, device)


def squares_per_tile(tiling: Tiling) -> int:
    """Along the side of a tile, when a bundle's own network serves as an encoder."""
    return min(max(1, round(_BUNDLE_TILE_UM / (tiling.square * tiling.mpp))), tiling.core // tiling.square)


def _own_encoder(bundle: Bundle) -> EncoderCard:
    widths = {output.name: output.shape[-1] for output in open_graph(bundle.graph()).get_outputs()}
    if "features" not in widths:
        raise UsageError(f"the model {bundle.folder} gives only probabilities, so it cannot serve as an encoder")
    own = bundle.card.tiling
    side = squares_per_tile(own) * own.square
    block = own.core // side * side + 2 * own.margin
    return EncoderCard(
        name=bundle.card.name,
        source="bundle",
        checksum=bundle.graph_checksum,
        tiling=Tiling(mpp=own.mpp, tile=block, margin=own.margin, stride=side, square=side),
        width=widths["features"],
        terms=bundle.card.licence,
    )
