"""Outlines drawn in QuPath, ASAP, ImageScope or NDP.view."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

from gleason.errors import SlideError
from gleason.geometry import Array

ANNOTATION_SUFFIXES = {".geojson", ".json", ".ndpa", ".xml"}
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
_POLYGON, _RECTANGLE, _ELLIPSE, _RULER = 0, 1, 2, 4  # ImageScope's types of region
_CLOSING_GAP = 0.1
"""A line is an outline if its ends lie within this share of its length."""


@dataclass(frozen=True)
class Shape:
    name: str
    rings: list[Array]
    """The outer ring, then any holes, as (x, y): in level-0 pixels or, from NDP.view, in nm from the glass's centre."""
    colour: str = ""
    """As `#rrggbb`, if it was given no class. It may then be mapped by that, or as `unclassified`."""
    is_area: bool = True
    """If not, its one ring is a point, several points or an open line."""


@dataclass(frozen=True)
class Annotations:
    outlines: list[Shape]
    marks: list[Shape]
    """Points and open lines, which enclose nothing."""
    detections: int
    """QuPath's cells, tiles and other objects that an algorithm made, which are passed over."""


def read_annotations(path: Path, bounds_origin: tuple[int, int] = (0, 0)) -> Annotations:
    """`bounds_origin` is the slide's: QuPath counts from there, and the other two from the corner."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SlideError(f"the file is past the limit of {MAX_BYTES >> 20} MB for annotations")
        shapes: Iterator[Shape | None]
        if path.suffix.lower() in (".ndpa", ".xml"):
            shapes = _xml_shapes(ElementTree.parse(path, forbid_dtd=True).getroot())
        else:
            shapes = _geojson_shapes(json.loads(path.read_bytes()), UNCLASSIFIED, bounds_origin, depth=0)
        outlines: list[Shape] = []
        marks: list[Shape] = []
        detections = 0
        for shape in shapes:
            if shape is None:
                detections += 1
            elif shape.rings and shape.is_area and len(shape.rings[0]) >= 3:
                outlines.append(shape)
            elif shape.rings:
                marks.append(replace(shape, is_area=False))
            if len(outlines) > MAX_POLYGONS:
                raise SlideError(f"the file is past the limit of {MAX_POLYGONS:,} polygons")
    except DefusedXmlException as error:
        raise SlideError("it declares an XML document type or entities, which no annotation tool writes") from error
    except RecursionError as error:
        raise SlideError(f"the file is nested past the limit of {MAX_NESTING} levels") from error
    except (OSError, ParseError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise SlideError(f"it is not valid QuPath GeoJSON, ASAP XML, ImageScope XML or NDPA ({error!r})") from error
    return Annotations(outlines, marks, detections)


def _ring(points: Any, origin: tuple[int, int] = (0, 0)) -> Array:
    ring = np.array([point[:2] for point in points], float).reshape(len(points), 2) + origin
    if not (np.abs(ring) < _MAX_COORDINATE).all():
        raise ValueError("a coordinate is out of range")
    return ring


def _ellipse(centre: Array, radii: Array | float) -> Array:
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return centre + radii * np.column_stack([np.cos(angles), np.sin(angles)])


def _enclosed(ring: Array) -> shapely.Geometry:
    """All that a ring goes round, even where it crosses itself or goes round twice."""
    return shapely.make_valid(shapely.Polygon(ring), method="structure", keep_collapsed=False)


def _parts(shape: shapely.Geometry, name: str, colour: str) -> Iterator[Shape]:
    for part in shapely.get_parts(shape):
        yield Shape(name, [shapely.get_coordinates(each) for each in shapely.get_rings(part)], colour)


def _line(points: Array, name: str, colour: str = "", *, is_closed: bool = False) -> Iterator[Shape]:
    """The area within a line that comes back to its start, or else the line as a mark."""
    if len(points) >= 3:
        is_closed |= np.hypot(*(points[-1] - points[0])) <= _CLOSING_GAP * shapely.LineString(points).length
        if is_closed and (shape := _enclosed(points)).area:
            return _parts(shape, name, colour)
    return iter([Shape(name, [points], colour, is_area=False)])


def _geojson_shapes(node: Any, name: str, origin: tuple[int, int], depth: int) -> Iterator[Shape | None]:
    """None stands for a detection."""
    if depth > MAX_NESTING:
        raise RecursionError
    kind = "list" if isinstance(node, list) else node["type"]
    if kind in ("Polygon", "MultiPolygon"):
        for rings in node["coordinates"] if kind == "MultiPolygon" else [node["coordinates"]]:
            yield Shape(name, [_ring(ring, origin) for ring in rings])
    elif kind in ("LineString", "MultiLineString"):
        for points in node["coordinates"] if kind == "MultiLineString" else [node["coordinates"]]:
            yield from _line(_ring(points, origin), name)
    elif kind in ("Point", "MultiPoint"):
        points = node["coordinates"] if kind == "MultiPoint" else [node["coordinates"]]
        yield Shape(name, [_ring(points, origin)], is_area=False)
    elif kind == "Feature":
        properties = node.get("properties") or {}
        object_type = properties.get("objectType") or properties.get("object_type") or node.get("id")
        if object_type in _DETECTIONS or object_type in _TMA_CORES:
            yield None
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


def _xml_shapes(root: Element | None) -> Iterator[Shape]:
    if root is None or root.tag not in ("ASAP_Annotations", "Annotations", "annotations"):
        raise ValueError("unknown root element")
    if root.tag == "annotations" and len(root) != len(root.findall("ndpviewstate")):
        raise ValueError("unknown elements")
    for annotation in root.iterfind("Annotations/Annotation"):
        group, kind = annotation.get("PartOfGroup", "None"), annotation.get("Type", "").lower()
        coordinates = sorted(annotation.iter("Coordinate"), key=lambda each: int(each.get("Order", 0)))
        name = UNCLASSIFIED if group == "None" or kind == "measurement" else group
        yield Shape(name, [_vertices(coordinates)], is_area=kind in ("polygon", "spline", "rectangle"))
    for number, layer in enumerate(root.iterfind("Annotation"), 1):
        yield from _imagescope_layer(layer, layer.get("Id", str(number)))
    for view in root.iterfind("ndpviewstate[annotation]"):
        yield from _ndpa_shapes(view.findall("annotation")[0], view.findtext("title", "").strip())


def _ndpa_shapes(shape: Element, title: str) -> Iterator[Shape]:
    """A pin or a circle has its own x and y, a drawing has points that do, and an arrow or a ruler has neither."""
    points = _ring([[each.findtext("x"), each.findtext("y")] for each in shape.iter() if each.find("x") is not None])
    if shape.get("type") == "circle":
        points = _ring(_ellipse(points[0], float(shape.findtext("radius", ""))))
    colour = "" if title else shape.get("color", "")
    return _line(points, title or UNCLASSIFIED, colour, is_closed=shape.findtext("closed") == "1")


def _vertices(elements: list[Element]) -> Array:
    # Both programs write a decimal comma where the computer's locale does.
    return _ring([[float(each.attrib[axis].replace(",", ".")) for axis in "XY"] for each in elements])


def _imagescope_layer(layer: Element, number: str) -> Iterator[Shape]:
    """A region's own class wins over its layer's name. A negative region is a hole in the regions of its layer."""
    regions = layer.findall("Regions/Region")
    layer_colour = "#" + int(layer.get("LineColor", 0)).to_bytes(4, "little")[:3].hex()
    named, holes = [], []
    for region, own_class in zip(regions, _region_classes(regions), strict=True):
        ring, kind = _vertices(list(region.iter("Vertex"))), int(region.get("Type", 0))
        stated = own_class or layer.get("Name")
        name, colour = (stated, "") if stated else (f"Layer {number}", layer_colour)
        if kind == _ELLIPSE and len(ring) == 2:  # by two corners of its box
            ring = _ellipse(ring.mean(axis=0), np.ptp(ring, axis=0) / 2)
        if kind not in (_POLYGON, _RECTANGLE, _ELLIPSE) or len(ring) < 3:
            yield from _line(ring, UNCLASSIFIED if kind == _RULER else name, colour)
        elif region.get("NegativeROA") == "1":
            holes.append(_enclosed(ring))
        else:
            named.append((_enclosed(ring), name, colour))
    nearby = shapely.STRtree(holes)
    for shape, name, colour in named:
        # A region drawn inside a hole is an island there, which the hole does not remove.
        cuts = [holes[index] for index in nearby.query(shape) if not holes[index].covers(shape)]
        yield from _parts(shape.difference(shapely.union_all(cuts)) if cuts else shape, name, colour)


def _region_classes(regions: list[Element]) -> list[str]:
    """Each region's text or, without one, the first of its attributes that is a word. Numbering is no class."""
    texts = []
    for region in regions:
        values = (attribute.get("Value", "") for attribute in region.iterfind("Attributes/Attribute"))
        words = (value for value in values if re.search(r"[^\W\d_]", value))
        texts.append(region.get("Text", "").strip() or next(words, ""))
    is_numbered = any(text.isdecimal() and text not in ("3", "4", "5") for text in texts)
    return ["" if is_numbered and text.isdecimal() else text for text in texts]
