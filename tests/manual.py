"""The manual as data, and a small lab that has the files that its examples name."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from helpers import rows_of, save, write_dataset
from markdown_it import MarkdownIt
from PIL import Image

from gleason.models import load_bundle
from gleason.synthetic import draw_tissue, write_pyramid

PROJECT = Path(__file__).parents[1]


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def commands(self):
        return self.text.replace("\\\n", " ").strip().splitlines() if self.language == "sh" else []


class Page:
    def __init__(self, path):
        self.path, self.name = path, path.name
        tokens = MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8"))
        spans = [span for token in tokens for span in token.children or ()]
        titles = [tokens[index + 1].content for index, token in enumerate(tokens) if token.type == "heading_open"]
        self.blocks = [Block(token.info, token.content) for token in tokens if token.type == "fence"]
        self.quoted = [span.content for span in spans if span.type == "code_inline"]
        self.links = [span.attrs[key] for span in spans for key in ("href", "src") if key in span.attrs]
        self.anchors = {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


PAGES = {path.name: Page(path) for path in (*sorted(PROJECT.glob("*.md")), *sorted(PROJECT.glob("docs/*.md")))}


def lay_out_lab(lab):
    """Slides of a tenth of a square millimetre, so that a page's commands take a second or two."""
    rows = rows_of(write_dataset(lab, patients=12).rename(lab / "cohort.csv"))
    _write_rows(lab / "scores.csv", "image,score,patient,site,mpp", rows)

    (lab / "scans").mkdir()
    for number, name in enumerate(("scans/a.svs", "scans/biopsy.tiff", "biopsy.svs")):
        write_pyramid(lab / name, _pixels(lab / f"{number}.png"), 1)
    save(lab / "photo.jpg", _pixels(lab / "0.png", scale=2))
    (lab / "test.csv").write_text("image,score\nscans/a.svs,3+3\nscans/biopsy.tiff,4+4")
    (lab / "grades.csv").write_text("truth,guess\n3+4,3+4\n4+3,3+4\nbenign,benign")
    (lab / "outcomes.csv").write_text(PAGES["outcomes.md"].blocks[0].text)
    (lab / "case.csv").write_text(next(block.text for block in PAGES["tutorial.md"].blocks if block.language == "text"))
    _write_array(lab)
    _write_panda(lab / "downloads/panda", lab, rows)


def add_training_sets(lab):
    rows = rows_of(lab / "cohort.csv")
    labelled = [row | {"label": row["score"].partition("+")[0]} for row in rows]
    _write_rows(lab / "slides.csv", "image,mask,score,patient,site,mpp", rows[:7])  # enough for five folds
    _write_rows(lab / "patches.csv", "image,label,patient,site,mpp", labelled[7:10])
    _write_rows(lab / "mimics.csv", "image,label,patient,site,mpp", labelled[10:11])
    _write_rows(lab / "regions.csv", "image,mask,patient,site,mpp", rows[11:])
    challenge = lab / "downloads/gleason2019"
    for number, row in enumerate(rows):
        core = f"slide001_core{number:03}"
        save(challenge / f"Train Imgs/{core}.jpg", _pixels(lab / row["image"], scale=4))
        for rater in (1, 2):
            save(challenge / f"Maps{rater}_T/{core}_classimg_nonconvex.png", _pixels(lab / row["mask"]))


def add_own_model(lab):
    shutil.copytree(load_bundle("default").folder, lab / "ours")


def _pixels(path, scale=1):
    with Image.open(path) as image:
        return cv2.resize(np.asarray(image), None, fx=scale, fy=scale)


def _write_rows(path, header, rows):
    lines = [",".join(row[column] for column in header.split(",")) for row in rows]
    path.write_text("\n".join([header, *lines]))


def _write_array(lab):
    """The map that the manual shows, and the array that it describes."""
    layout = next(block.text for block in PAGES["tma.md"].blocks if block.language == "text")
    (lab / "layout.csv").write_text(layout)
    cells = np.array([line.split(",") for line in layout.splitlines()])[1:, 1:]
    mask = np.zeros((50 * cells.shape[0], 50 * cells.shape[1]), np.uint8)
    for row, column in np.argwhere(cells != "-").tolist():
        cv2.circle(mask, (25 + 50 * column, 25 + 50 * row), 18, 1, -1)
    write_pyramid(lab / "array.svs", draw_tissue(mask), 1)


def _write_panda(panda, lab, rows):
    (panda / "train_images").mkdir(parents=True)
    lines = ["image_id,data_provider,gleason_score"]
    for number, row in enumerate(rows):
        write_pyramid(panda / f"train_images/{number}.tiff", _pixels(lab / row["image"]), 1)
        lines.append(f"{number},{('radboud', 'karolinska')[number % 2]},{row['score'].replace('benign', '0+0')}")
    (panda / "train.csv").write_text("\n".join(lines))
