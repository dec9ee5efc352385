"""Pages of tables and figures, for evaluations and studies."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gleason.labels import TissueClass
from gleason.report.pages import render


@dataclass
class Document:
    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def warning(self, text: str) -> None:
        self.blocks.append({"kind": "warning", "text": text})

    def table(self, caption: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """The first cell of each row names it."""
        self.blocks.append({"kind": "table", "caption": caption, "header": header, "rows": list(rows)})

    def legend(self, classes: Sequence[TissueClass]) -> None:
        self.blocks.append({"kind": "legend", "classes": classes})

    def pictures(self, caption: str, pictures: dict[str, bytes]) -> None:
        """A row of PNGs or JPEGs, by title."""
        self.blocks.append({"kind": "pictures", "caption": caption, "pictures": pictures})

    def html(self) -> str:
        return render("document.html", title=self.title, blocks=self.blocks)
