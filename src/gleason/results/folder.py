"""The names in an output folder."""

HIDDEN = ".gleason"
"""Holds what only serves gleason itself, such as its cache."""
MODELS = ".models"
LAST_MODEL = f"{MODELS}/last"
"""Holds the path of the bundle that the last run used."""
REVIEWS, CASE_PAGES = "reviews", "cases"
FROZEN = ".frozen"
"""The suffix of the folder, beside a file of reviews, that holds the results that they were made on."""
SUMMARY, CASES, CORES, INDEX = "summary.csv", "cases.csv", "cores.csv", "index.html"

RECORD = "slide.json"
RESULT = "result.json"
REPORT = "report.html"
MAPS = "maps.npz"
THUMBNAIL = "thumbnail.jpg"
GEOJSON, OME_TIFF, ASAP = "patterns.geojson", "patterns.ome.tif", "patterns.asap.xml"
ARRAY = "array.npz"
FAILED = "failed"
"""The folder of a slide's last failure, inside its own: an earlier result stays whole beside it."""
MAP_FILES = (MAPS, THUMBNAIL, GEOJSON, OME_TIFF)
EDITABLE_FILES = (REPORT, GEOJSON, OME_TIFF, ASAP)
CHECKSUMS = ".checksums"
"""Of a result's `EDITABLE_FILES`, by which a user's changes to them are noticed."""
RESULT_FILES = (RESULT, REPORT, *MAP_FILES, ASAP, ARRAY, CHECKSUMS)


def slide_folder(folder: str) -> str:
    """Of a result's folder, as the summary names it: a microarray's cores, and a failure, lie inside their slide's."""
    return folder.partition("/")[0]
