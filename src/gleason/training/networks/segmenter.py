"""Segmentation networks: any encoder, with any decoder."""

from torch import Tensor, nn

from gleason.inference.tiling import Tiling
from gleason.training.networks.backbones import Backbone
from gleason.training.networks.common import Output, resize
from gleason.training.networks.decoders import DSRLDecoder, FCN8Decoder, PaperDecoder, PSPNetDecoder, UNetDecoder
from gleason.training.recipe import Patching, Recipe

_DECODERS = {
    "paper": PaperDecoder,
    "unet": UNetDecoder,
    "pspnet": PSPNetDecoder,
    "fcn8": FCN8Decoder,
    "dsrl": DSRLDecoder,
}
_BLOCK_SIDE = 768  # without margins. Larger blocks waste less on margins, but are no faster and take much more memory
_SQUARE = 32  # the encoder's largest stride: blocks that start on it all see the same lattice
_MAX_CELL_UM = 8


class Segmenter(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        architecture = recipe.network
        self.encoder = Backbone(architecture, recipe.patches.patch)
        self.shallowest = int(architecture.output_stride == 8 or architecture.decoder == "fcn8")
        channels = self.encoder.channels[self.shallowest :]
        self.decoder = _DECODERS[architecture.decoder](channels, recipe.outputs, architecture)
        self.input_size = recipe.patches.patch
        self.feature_stride = architecture.feature_stride
        # A transformer attends to all of its input, so it must be given tiles of the size that it trained on.
        self.tiling = _tiling(recipe.patches, 0 if self.encoder.is_transformer else architecture.margin)

    def forward(self, pixels: Tensor) -> Output:
        images = self.encoder.normalise(pixels)
        if not isinstance(self.decoder, DSRLDecoder):
            maps = self.encoder(images)
        else:
            maps = self.encoder(resize(images, (images.shape[2] // 2, images.shape[3] // 2)))
            if self.training:
                logits, loss = self.decoder.with_super_resolution(maps[self.shallowest :], images)
                return Output(logits, maps, loss)
        return Output(self.decoder(maps[self.shallowest :]), maps)


def _tiling(patches: Patching, margin: int) -> Tiling:
    if margin:
        return Tiling(mpp=patches.mpp, tile=_BLOCK_SIDE + 2 * margin, margin=margin, stride=8, square=_SQUARE)
    cells = [size for size in range(1, int(_MAX_CELL_UM / patches.mpp) + 1) if patches.patch % size == 0]
    return Tiling(mpp=patches.mpp, tile=patches.patch, margin=0, stride=max(cells, default=1), square=patches.patch)
