"""Outlines drawn in QuPath, ASAP or ImageScope."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

from gleason.errors import SlideError
from gleason.geometry import Array

ANNOTATION_SUFFIXES = {".geojson", ".json", ".xml"}
MAX_BYTES = 300 << 20
MAX_POLYGONS = 200_000
MAX_NESTING = 8
MAX_OUTLINE_METRES = 30
"""Drawing costs time and memory by length. This is 60,000 glands of half a millimetre round."""
UNCLASSIFIED = "unclassified"

_MAX_COORDINATE = 1e8
# What QuPath's algorithms make: by `objectType`, by `object_type` in version 0.3, and by `id` before that.
_DETECTIONS = {"detection", "cell", "tile", "PathDetectionObject", "PathCellObject", "PathTileObject"}
_TMA_CORES = {"tmaCore", "tma_core", "TMACoreObject"}
_POLYGON, _RECTANGLE, _ELLIPSE = range(3)  # ImageScope's types of region


@dataclass(frozen=True)
class Outline:
    name: str
    rings: list[Array]
    """The outer ring, then any holes, as (x, y) in level-0 pixels."""


class _Skipped(Enum):
    NO_AREA = auto()
    DETECTION = auto()


_Shape = Outline | _Skipped


@dataclass(frozen=True)
class Annotations:
    outlines: list[Outline]
    passed_over: int
    """Points and lines, which enclose nothing."""
    detections: int
    """QuPath's cells, tiles and other objects that an algorithm made, which are passed over too."""


def read_annotations(path: Path, bounds_origin: tuple[int, int] = (0, 0)) -> Annotations:
    """`bounds_origin` is the slide's: QuPath counts from there, and the other two from the corner."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SlideError(f"the file is past the limit of {MAX_BYTES >> 20} MB for annotations")
        if path.suffix.lower() == ".xml":
            shapes = _xml_shapes(ElementTree.parse(path, forbid_dtd=True).getroot())
        else:
            shapes = _geojson_shapes(json.loads(path.read_bytes()), UNCLASSIFIED, bounds_origin, depth=0)
        outlines = []
        passed_over = detections = 0
        for shape in shapes:
            if shape is _Skipped.DETECTION:
                detections += 1
            elif isinstance(shape, Outline) and shape.rings and len(shape.rings[0]) >= 3:
                outlines.append(shape)
            else:
                passed_over += 1
            if len(outlines) > MAX_POLYGONS:
                raise SlideError(f"the file is past the limit of {MAX_POLYGONS:,} polygons")
    except DefusedXmlException as error:
        raise SlideError("it declares an XML document type or entities, which no annotation tool writes") from error
    except RecursionError as error:
        raise SlideError(f"the file is nested past the limit of {MAX_NESTING} levels") from error
    except (OSError, ParseError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise SlideError(f"it is not valid QuPath GeoJSON, ASAP XML or ImageScope XML ({error!r})") from error
    return Annotations(outlines, passed_over, detections)


def _ring(points: Any, origin: tuple[int, int] = (0, 0)) -> Array:
    ring = np.array([point[:2] for point in points], float).reshape(len(points), 2) + origin
    if not (np.abs(ring) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate is out of range")
    return ring


def _geojson_shapes(node: Any, name: str, origin: tuple[int, int], depth: int) -> Iterator[_Shape]:
    if depth > MAX_NESTING:
        raise RecursionError
    kind = "list" if isinstance(node, list) else node["type"]
    if kind in ("Polygon", "MultiPolygon"):
        for rings in node["coordinates"] if kind == "MultiPolygon" else [node["coordinates"]]:
            yield Outline(name, [_ring(ring, origin) for ring in rings])
    elif kind in ("Point", "MultiPoint", "LineString", "MultiLineString"):
        yield _Skipped.NO_AREA
    elif kind == "Feature":
        properties = node.get("properties") or {}
        object_type = properties.get("objectType") or properties.get("object_type") or node.get("id")
        if object_type in _DETECTIONS or object_type in _TMA_CORES:
            yield _Skipped.DETECTION
        elif node["geometry"]:
            yield from _geojson_shapes(node["geometry"], _class_name(properties), origin, depth + 1)
    else:
        children = node if kind == "list" else node["features" if kind == "FeatureCollection" else "geometries"]
        for child in children:
            yield from _geojson_shapes(child, name, origin, depth + 1)


def _class_name(properties: dict[str, Any]) -> str:
    stated = properties.get("classification") or {}
    name = stated if isinstance(stated, str) else stated.get("name") or ": ".join(stated.get("names", ()))
    return str(name or properties.get("name") or UNCLASSIFIED)


def _xml_shapes(root: Element | None) -> Iterator[_Shape]:
    if root is None or root.tag not in ("ASAP_Annotations", "Annotations"):
        raise ValueError("unknown root element")
    for annotation in root.iterfind("Annotations/Annotation"):
        group = annotation.get("PartOfGroup", "None")
        coordinates = sorted(annotation.iter("Coordinate"), key=lambda each: int(each.get("Order", 0)))
        if annotation.get("Type", "").lower() in ("polygon", "spline", "rectangle"):
            yield Outline(UNCLASSIFIED if group == "None" else group, [_vertices(coordinates)])
        else:
            yield _Skipped.NO_AREA
    for layer in root.iterfind("Annotation"):
        yield from _imagescope_layer(layer)


def _vertices(elements: list[Element]) -> Array:
    # Both programs write a decimal comma where the computer's locale does.
    return _ring([[float(each.attrib[axis].replace(",", ".")) for axis in "XY"] for each in elements])


def _imagescope_layer(layer: Element) -> Iterator[_Shape]:
    """A region's own class wins over its layer's name. A negative region is a hole in the regions of its layer."""
    regions = layer.findall("Regions/Region")
    named, holes = [], []
    for region, own_class in zip(regions, _region_classes(regions), strict=True):
        ring, kind = _vertices(list(region.iter("Vertex"))), int(region.get("Type", 0))
        if kind == _ELLIPSE and len(ring) == 2:  # by two corners of its box
            angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
            ring = ring.mean(axis=0) + np.ptp(ring, axis=0) / 2 * np.column_stack([np.cos(angles), np.sin(angles)])
        if kind not in (_POLYGON, _RECTANGLE, _ELLIPSE) or len(ring) < 3:
            yield _Skipped.NO_AREA
        elif region.get("NegativeROA") == "1":
            holes.append(shapely.make_valid(shapely.Polygon(ring)))
        else:
            named.append((own_class or layer.get("Name") or region.get("Text") or UNCLASSIFIED, ring))
    nearby = shapely.STRtree(holes)
    for name, ring in named:
        shape = shapely.make_valid(shapely.Polygon(ring), method="structure")
        # A region drawn inside a hole is an island there, which the hole does not remove.
        cuts = [holes[index] for index in nearby.query(shape) if not holes[index].covers(shape)]
        for part in shapely.get_parts(shape.difference(shapely.union_all(cuts)) if cuts else shape):
            yield Outline(name, [shapely.get_coordinates(each) for each in shapely.get_rings(part)])


def _region_classes(regions: list[Element]) -> list[str]:
    """Each region's text or, without one, the first of its attributes that is a word. Numbering is no class."""
    texts = []
    for region in regions:
        values = (attribute.get("Value", "") for attribute in region.iterfind("Attributes/Attribute"))
        words = (value for value in values if re.search(r"[^\W\d_]", value))
        texts.append(region.get("Text", "").strip() or next(words, ""))
    is_numbered = any(text.isdecimal() and text not in ("3", "4", "5") for text in texts)
    return ["" if is_numbered and text.isdecimal() else text for text in texts]
