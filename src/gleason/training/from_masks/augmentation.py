"""Random changes of stain, section and scanner, which leave a patch's Gleason pattern as it is.

They run on a whole batch, on the network's device. No shape depends on chance and nothing waits for the device, so
a CUDA graph can hold them. Images here are (patches, 3, rows, columns), as optical density or as values to 255.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gleason.training.recipe import Augmentation

_HAEMATOXYLIN, _EOSIN = (0.65, 0.70, 0.29), (0.07, 0.99, 0.11)  # optical densities (Ruifrok and Johnston 2001)
_RGB_TO_YCBCR = ((0.299, 0.587, 0.114), (-0.169, -0.331, 0.5), (0.5, -0.419, -0.081))
_TYPICAL_DENSITY = 0.5
_MIN_CONTRAST = 60  # stretching less, as in bare glass or stroma, would turn it to noise
_JPEG_BLOCK = 8


def stain_gains(own: Tensor, other: Tensor) -> Tensor:
    """Factors on the red, green and blue densities that turn an image with means `own` into one with `other`."""
    return (other.clamp(min=0.03) / own.clamp(min=0.03)).clamp(0.25, 4)


class Augmenter(nn.Module):
    def __init__(self, settings: Augmentation) -> None:
        super().__init__()
        self.settings = settings
        both = torch.tensor([_HAEMATOXYLIN, _EOSIN])
        self.stains = nn.Buffer(torch.vstack([both, functional.normalize(torch.linalg.cross(*both), dim=0)]))
        self.unmixing = nn.Buffer(self.stains.inverse())
        self.stain_spreads = nn.Buffer(torch.tensor([0.3, 0.4, 0.5]))
        self.to_ycbcr = nn.Buffer(torch.tensor(_RGB_TO_YCBCR))
        self.from_ycbcr = nn.Buffer(self.to_ycbcr.inverse())
        steps = torch.arange(_JPEG_BLOCK)
        cosines = torch.cos(math.pi * steps[:, None] * (steps + 0.5) / _JPEG_BLOCK)
        self.cosines = nn.Buffer(functional.normalize(cosines, dim=1))
        # Close to the standard's tables at quality 50: brightness, then the two colour channels.
        frequency = steps[:, None] + steps
        colour_steps = (17 + 14.0 * frequency).clamp(max=99)
        self.jpeg_steps = nn.Buffer(torch.stack([8 + 7.0 * frequency, colour_steps, colour_steps]))

    def forward(self, pixels: Tensor, mean_densities: Tensor) -> Tensor:
        """Changed `pixels`, as (patches, rows, columns, 3) bytes. `mean_densities` are of each patch's whole image."""
        settings = self.settings
        images = pixels.permute(0, 3, 1, 2).contiguous().float()
        density = images.add_(1).div_(256).log_().mul_(-self._swapped_stains(mean_densities))
        density = _on_some(density, settings.thick_section, _thicken)
        density = _on_some(self._restain(density), settings.fading, _fade)
        images = density.neg_().exp_().mul_(255).clamp_(max=255)
        images = _on_some(images, settings.harsh_contrast, _stretch_contrast)
        images = _on_some(images, settings.defocus, _defocus)
        images = _on_some(_vary_sharpness(images), 0.2, _add_noise)
        images = _on_some(images.clamp_(0, 255), 0.3, self._compress)
        return images.round_().clamp_(0, 255).to(torch.uint8).permute(0, 2, 3, 1).contiguous()

    def _swapped_stains(self, means: Tensor) -> Tensor:
        """Gains that give some patches the colours of another in the batch, whatever its class."""
        gains = stain_gains(means, means[_shuffled(means)])[..., None, None]
        return torch.where(_uniform(means) < self.settings.stain_swap, gains, 1)

    def _restain(self, density: Tensor) -> Tensor:
        """Vary the amount and hue of each stain so widely that a lab's colours say nothing about the class."""
        count, device = len(density), density.device
        amounts = (torch.randn(count, 3, device=device) * self.stain_spreads).clamp(-0.8, 0.7).exp()
        stains = functional.normalize(self.stains + 0.1 * torch.randn(count, 3, 3, device=device), dim=2)
        mixing = self.unmixing @ (amounts[..., None] * stains)
        saturation = (_uniform(density, 0.5, 1.3) * (_uniform(density) > 0.05))[:, 0]
        mixing = saturation * mixing + (1 - saturation) * mixing.mean(dim=2, keepdim=True)
        # Bending the densities about that of typical tissue changes contrast; the tint colours the glass.
        bend = _uniform(density, -0.35, 0.35).exp()
        bent = density.div_(_TYPICAL_DENSITY).clamp_(min=1e-6).log_().mul_(bend).exp_().mul_(_TYPICAL_DENSITY)
        tint = _uniform(density, -0.08, 0.1) + 0.015 * torch.randn(count, 3, 1, 1, device=device)
        return _mix_channels(mixing.mT, bent).add_(tint)

    def _compress(self, images: Tensor) -> Tensor:
        """Lose what JPEG loses at a quality of 45 to 95."""
        rows, columns = images.shape[2:]
        padding = (0, -columns % _JPEG_BLOCK, 0, -rows % _JPEG_BLOCK)
        channels = _mix_channels(self.to_ycbcr, functional.pad(images, padding, mode="replicate"))
        channels[:, 1:] = functional.interpolate(functional.avg_pool2d(channels[:, 1:], 2), scale_factor=2)
        blocks = channels.unflatten(3, (-1, _JPEG_BLOCK)).unflatten(2, (-1, _JPEG_BLOCK)).transpose(3, 4)
        basis = torch.kron(self.cosines, self.cosines)
        steps = self.jpeg_steps.reshape(3, 1, 1, -1) * _uniform(images, 0.1, 1.1)[..., None]
        rounded = (blocks.flatten(4) @ basis.T / steps).round() * steps @ basis
        channels = rounded.reshape(blocks.shape).transpose(3, 4).reshape(channels.shape)
        return _mix_channels(self.from_ycbcr, channels)[..., :rows, :columns]


def _thicken(density: Tensor) -> Tensor:
    """Add a second layer of the same tissue, displaced and out of focus."""
    layer = density
    for axis in (2, 3):
        side = density.shape[axis]
        offset = torch.randint(-16, 17, (), device=density.device)
        layer = layer.index_select(axis, (torch.arange(side, device=density.device) + offset).clamp(0, side - 1))
    layer = _blur(layer, _uniform(density, 1, 3), radius=6)
    return (density + _uniform(density, 0.3, 1.1) * layer) * _uniform(density, 0.6, 1)


def _fade(density: Tensor) -> Tensor:
    return density * _uniform(density, 0.25, 0.7)


def _stretch_contrast(images: Tensor) -> Tensor:
    """Push the darkest and lightest pixels towards black and white, as some scanners and image editors do."""
    greys = images[..., ::4, ::4].mean(dim=1).flatten(1).sort().values[..., None, None]
    last = greys.shape[1] - 1
    darkest = greys.gather(1, (last * _uniform(images, 0, 0.08)).long())
    lightest = greys.gather(1, (last * _uniform(images, 0.8, 1)).long())
    amount = _uniform(images, 0.3, 1)
    black, white = amount * darkest, 255 - amount * (255 - lightest)
    stretched = ((images - black) * (255 / (white - black).clamp(min=1))).clamp(0, 255)
    return torch.where(white - black < _MIN_CONTRAST, images, stretched)


def _defocus(images: Tensor) -> Tensor:
    return _blur(images, _uniform(images, 0.8, 2.2), radius=5)


def _vary_sharpness(images: Tensor) -> Tensor:
    """Soften or sharpen a little, since a scanner could be recognised by that."""
    sharpness = torch.where(_uniform(images) < 0.4, _uniform(images, 0, 1), _uniform(images, 1, 2.2))
    return _blur(images, _uniform(images, 0.6, 1.2), radius=2).lerp_(images, sharpness)


def _add_noise(images: Tensor) -> Tensor:
    return images + torch.empty_like(images).uniform_(-8, 8)


def _on_some(images: Tensor, share: float, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`images`, each changed in place with probability `share`. As many go through `change` every time."""
    count = math.ceil(share * len(images))
    if not count:
        return images
    chosen = _shuffled(images)[:count]
    before = images.index_select(0, chosen)
    is_changed = _uniform(before) < share * len(images) / count  # makes up for rounding the count up
    images[chosen] = torch.where(is_changed, change(before), before)
    return images


def _blur(images: Tensor, sigmas: Tensor, radius: int) -> Tensor:
    """A Gaussian blur with a standard deviation, in pixels, for each image."""
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = (-0.5 * (offsets / sigmas) ** 2).softmax(dim=3).repeat_interleave(3, dim=0)
    planes = functional.pad(images, (radius,) * 4, mode="reflect").flatten(0, 1)[None]
    planes = functional.conv2d(planes, kernels, groups=len(kernels))
    return functional.conv2d(planes, kernels.mT, groups=len(kernels)).reshape(images.shape)


def _mix_channels(matrix: Tensor, images: Tensor) -> Tensor:
    return (matrix.expand(len(images), 3, 3) @ images.flatten(2)).reshape(images.shape)


def _uniform(images: Tensor, low: float = 0, high: float = 1) -> Tensor:
    """A random number for each image, shaped to broadcast over it."""
    return torch.empty(len(images), 1, 1, 1, device=images.device).uniform_(low, high)


def _shuffled(images: Tensor) -> Tensor:
    return torch.rand(len(images), device=images.device).argsort()
