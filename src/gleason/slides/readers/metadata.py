"""What OME, ImageJ and Zarr metadata say about units and colour channels."""

from collections.abc import Sequence
from typing import NamedTuple

from defusedxml import ElementTree

from gleason.errors import SlideError
from gleason.geometry import Scale

UM_PER_UNIT = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", "micrometer", "\\u00B5m"), 1.0),
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
    **dict.fromkeys(("in", "inch"), 25_400),
}
_PRIMARIES = (("red", "r", 0xFF0000), ("green", "g", 0x00FF00), ("blue", "b", 0x0000FF))


class Channel(NamedTuple):
    name: str
    colour: int | None
    """As 0xRRGGBB."""


class OmeImage(NamedTuple):
    name: str
    size: tuple[int, int]
    scale: Scale | None
    channels: list[Channel]


def colour_channels(count: int, described: Sequence[Channel]) -> list[int]:
    """Which of `count` channels hold red, green and blue: by name, else by display colour, else the first three."""
    if count < 3:
        return [0]
    numbered = list(enumerate(described[:count]))
    by_name = [n for name, letter, _ in _PRIMARIES for n, each in numbered if each.name.lower() in (name, letter)]
    by_colour = [n for *_, colour in _PRIMARIES for n, each in numbered if each.colour == colour]
    return next((order for order in (by_name, by_colour) if len(order) == 3), [0, 1, 2])


def ome_images(xml: str) -> list[OmeImage]:
    """The images that an OME-XML document describes."""
    try:
        root = ElementTree.fromstring(xml)
    except (ElementTree.ParseError, ValueError) as error:
        raise SlideError("the OME metadata is damaged; export the slide again") from error
    images = []
    for image in root.iterfind("{*}Image"):
        for pixels in image.iterfind("{*}Pixels"):
            size = (int(pixels.attrib["SizeX"]), int(pixels.attrib["SizeY"]))
            channels = [_ome_channel(each.attrib) for each in pixels.iterfind("{*}Channel")]
            images.append(OmeImage(image.get("Name", ""), size, _ome_scale(pixels.attrib), channels))
    return images


def _ome_scale(pixels: dict[str, str]) -> Scale | None:
    try:
        x, y = (
            float(pixels[f"PhysicalSize{axis}"]) * UM_PER_UNIT[pixels.get(f"PhysicalSize{axis}Unit", "µm")]
            for axis in "XY"
        )
    except (KeyError, ValueError):
        return None
    return Scale(x, y)


def _ome_channel(channel: dict[str, str]) -> Channel:
    rgba = channel.get("Color")  # a signed 32-bit number
    return Channel(channel.get("Name", ""), int(rgba) >> 8 & 0xFFFFFF if rgba else None)
