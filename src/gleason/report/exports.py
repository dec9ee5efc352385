"""A result's map in the forms that other programs open."""

import io
import uuid
from xml.etree import ElementTree

import numpy as np
import shapely
import tifffile
from pydantic_core import from_json, to_json

from gleason.geometry import MAP_MPP, Array, Box
from gleason.labels import Colour, css_colour
from gleason.results.corrections import TISSUE_CLASSES
from gleason.results.provenance import SlideInfo
from gleason.results.result import Result

Feature = dict[str, object]

_TILE = 256


def to_geojson(result: Result, slide: SlideInfo) -> bytes:
    """For QuPath: a feature per focus, in level-0 pixels from the start of the scanned area."""
    return feature_collection([*focus_features(result, slide), *doubt_features(result, slide)])


def feature_collection(features: list[Feature]) -> bytes:
    return to_json({"type": "FeatureCollection", "features": features})


def focus_features(result: Result, slide: SlideInfo, prefix: str = "") -> list[Feature]:
    """An annotation for each focus, and then for each region of a subtype, whose name starts with `prefix`."""
    features = []
    for focus, shape in result.outlined_foci:
        kind = TISSUE_CLASSES[focus.name]
        area = {} if focus.area_mm2 is None else {"Area mm^2": focus.area_mm2}
        measurements = area | {"Cancer probability": focus.probability}
        features.append(feature(shape, slide, f"{prefix}Focus {focus.number}", kind.title, kind.colour, measurements))
    for kind, shape in result.maps.subtype_outlines if result.maps else ():
        features.append(feature(shape, slide, prefix + kind.title, kind.title, kind.colour, {}))
    return features


def doubt_features(result: Result, slide: SlideInfo, prefix: str = "") -> list[Feature]:
    """A frame round each suspicious focus. Its class is QuPath's own for what says nothing of the tissue within."""
    places = result.suspicious_places
    frames = [shapely.box(*slide.to_cells(*place[:2]), *slide.to_cells(*place[2:])) for place in places]
    return [feature(frame, slide, f"{prefix}Suspicious focus", "Region*", (155, 44, 0), {}) for frame in frames]


def feature(
    shape: shapely.Geometry,
    slide: SlideInfo,
    name: str,
    class_name: str,
    colour: Colour,
    measurements: dict[str, float],
) -> Feature:
    """A QuPath annotation of `shape`, which is in cells."""
    return {
        "type": "Feature",
        "geometry": from_json(shapely.to_geojson(_in_pixels(shape, slide, slide.bounds_origin))),
        "properties": {
            "objectType": "annotation",
            "name": name,
            "classification": {"name": class_name, "color": colour},
            "measurements": measurements,
        },
    }


def to_asap(result: Result, slide: SlideInfo) -> bytes:
    """ASAP has no holes, so a focus that has some is cut into pieces without."""
    titles = {member.name: member.title for member in result.classes.cancers}
    root = ElementTree.Element("ASAP_Annotations")
    annotations, groups = (ElementTree.SubElement(root, name) for name in ("Annotations", "AnnotationGroups"))
    for member in result.classes.cancers:
        group = {"Name": member.title, "PartOfGroup": "None", "Color": css_colour(member.colour)}
        ElementTree.SubElement(ElementTree.SubElement(groups, "Group", group), "Attributes")
    for focus, shape in result.outlined_foci:
        for number, piece in enumerate(_without_holes(shape), 1):
            fields = {"Name": f"Focus {focus.number}.{number}", "Type": "Polygon", "PartOfGroup": titles[focus.name]}
            annotation = ElementTree.SubElement(annotations, "Annotation", fields, Color="#F4FA58")
            coordinates = ElementTree.SubElement(annotation, "Coordinates")
            for order, (x, y) in enumerate(_in_pixels(piece, slide).exterior.coords[:-1]):
                ElementTree.SubElement(coordinates, "Coordinate", Order=str(order), X=str(x), Y=str(y))
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)


def _in_pixels(shape: shapely.Geometry, slide: SlideInfo, origin: tuple[int, int] = (0, 0)) -> shapely.Geometry:
    # Corners lie on a lattice and edges run along it, so rounding cannot make a polygon invalid.
    return shapely.transform(shape, lambda cells: (cells * MAP_MPP / np.array(slide.mpp) - origin).round(2))


def _without_holes(shape: shapely.Geometry) -> list[shapely.Polygon]:
    pieces, uncut = [], list(shapely.get_parts(shape))
    while uncut:
        polygon = uncut.pop()
        if isinstance(polygon, shapely.Polygon) and not polygon.interiors:
            pieces.append(polygon)
        elif isinstance(polygon, shapely.Polygon):
            left, top, right, bottom = polygon.bounds
            cut = polygon.interiors[len(polygon.interiors) // 2].bounds[0]
            for half in (shapely.box(left, top, cut, bottom), shapely.box(cut, top, right, bottom)):
                uncut += list(shapely.get_parts(polygon & half))
    return pieces


def to_ome_tiff(mask: Array, box: Box) -> bytes:
    """Mask values, lossless and tiled, with reduced levels in SubIFDs. `box` is where they lie on the slide."""
    levels = [mask]
    while len(levels) < 2 or max(levels[-1].shape) > 2 * _TILE:
        levels.append(levels[-1][::4, ::4])
    place = {"PositionX": box.x * MAP_MPP, "PositionY": box.y * MAP_MPP, "PositionXUnit": "µm", "PositionYUnit": "µm"}
    metadata = {
        "axes": "YX",
        "UUID": uuid.uuid4().urn,  # tifffile's own would hold this computer's network address
        "Name": "Gleason patterns",
        "PhysicalSizeX": MAP_MPP,
        "PhysicalSizeY": MAP_MPP,
        "Plane": place,
    }
    stream = io.BytesIO()
    with tifffile.TiffWriter(stream, ome=True) as tiff:
        for index, level in enumerate(levels):
            per_cm = 10_000 / MAP_MPP / 4**index
            tiff.write(
                np.ascontiguousarray(level),
                photometric="minisblack",
                tile=(_TILE, _TILE),
                compression="zlib",
                compressionargs={"level": 1},
                resolution=(per_cm, per_cm),
                resolutionunit="CENTIMETER",
                subifds=None if index else len(levels) - 1,
                subfiletype=int(index > 0),
                metadata=None if index else metadata,
                maxworkers=1,
            )
    return stream.getvalue()
