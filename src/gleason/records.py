"""The base of everything that is stored as JSON."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 3
"""Of results, reviews and slide records. An earlier one must be migrated before it is read as a record."""
FormatVersion = Annotated[int, Field(ge=FORMAT, le=FORMAT)]


class Record(BaseModel):
    """Immutable, and strict about what it accepts."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
