"""The segmentation family: any backbone with any decoder."""

from torch import Tensor, nn

from gleason.models import Tiling
from gleason.training.networks.common import Output, resize
from gleason.training.networks.decoders import FCN8Decoder, PaperDecoder, PSPNetDecoder, UNetDecoder
from gleason.training.networks.dsrl import DSRLDecoder
from gleason.training.networks.encoders import Encoder
from gleason.training.recipe import Recipe

_DECODERS = {
    "paper": PaperDecoder,
    "unet": UNetDecoder,
    "pspnet": PSPNetDecoder,
    "fcn8": FCN8Decoder,
    "dsrl": DSRLDecoder,
}
_BLOCK_CORE = 768  # larger blocks waste less on margins, but are no faster and take much more memory
_GRAIN = 32  # the encoder's largest stride: blocks that start on it all see the same lattice
_MAX_CELL_UM = 8


class Segmenter(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.encoder = Encoder(recipe)
        self.shallowest = int(recipe.output_stride == 8 or recipe.decoder == "fcn8")
        channels = self.encoder.channels[self.shallowest :]
        self.decoder = _DECODERS[recipe.decoder](channels, len(recipe.labels), recipe)
        self.input_size = recipe.patch
        self.feature_stride = recipe.feature_stride
        self.tiling = _tiling(recipe)

    def forward(self, pixels: Tensor) -> Output:
        images = self.encoder.normalise(pixels)
        if isinstance(self.decoder, DSRLDecoder):
            maps = self.encoder(resize(images, (images.shape[2] // 2, images.shape[3] // 2)))
            logits, loss = self.decoder(maps[self.shallowest :], images)
            return Output(logits, maps[-1], loss)
        maps = self.encoder(images)
        return Output(self.decoder(maps[self.shallowest :]), maps[-1])


def _tiling(recipe: Recipe) -> Tiling:
    if recipe.margin:
        tile = _BLOCK_CORE + 2 * recipe.margin
        return Tiling(mpp=recipe.mpp, tile=tile, margin=recipe.margin, stride=8, grain=_GRAIN)
    cells = [size for size in range(1, int(_MAX_CELL_UM / recipe.mpp) + 1) if recipe.patch % size == 0]
    return Tiling(mpp=recipe.mpp, tile=recipe.patch, margin=0, stride=max(cells, default=1), grain=recipe.patch)
