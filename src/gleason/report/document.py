"""Pages of tables and figures, for evaluations and studies."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gleason.labels import TissueClass
from gleason.report.pages import render

_MOST_COLUMNS = 6  # beside the rows' names, on a sheet of A4


@dataclass
class Document:
    title: str
    blocks: list[dict[str, Any]] = field(default_factory=list)

    def chapter(self, text: str) -> None:
        """A title above several headings."""
        self.blocks.append({"kind": "chapter", "text": text})

    def heading(self, text: str) -> None:
        self.blocks.append({"kind": "heading", "text": text})

    def text(self, text: str) -> None:
        self.blocks.append({"kind": "text", "text": text})

    def warning(self, text: str) -> None:
        self.blocks.append({"kind": "warning", "text": text})

    def facts(self, facts: Mapping[str, str]) -> None:
        """Terms, each with a line about it."""
        self.blocks.append({"kind": "facts", "facts": facts})

    def table(
        self, caption: str, header: Sequence[str], rows: Iterable[Sequence[object]], notes: Sequence[str] = ()
    ) -> None:
        """The first cell of each row names it. `notes` has a line of text to put after each row."""
        lines = [header, *rows]
        for start in range(1, len(header), _MOST_COLUMNS):
            head, *body = [(line[0], *line[start : start + _MOST_COLUMNS]) for line in lines]
            title = caption if start == 1 else f"{caption}, continued"
            self.blocks.append({"kind": "table", "caption": title, "header": head, "rows": body, "notes": notes})

    def charts(self, charts: Mapping[str, str]) -> None:
        """SVG charts side by side, by name."""
        self.blocks.append({"kind": "charts", "charts": charts})

    def legend(self, classes: Sequence[TissueClass]) -> None:
        self.blocks.append({"kind": "legend", "classes": classes})

    def pictures(self, caption: str, pictures: dict[str, bytes]) -> None:
        """A row of JPEGs, by title."""
        self.blocks.append({"kind": "pictures", "caption": caption, "pictures": pictures})

    def html(self) -> str:
        return render("document.html", title=self.title, blocks=self.blocks)
