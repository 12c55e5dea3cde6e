"""The parts of a verdict's `detail` that the dashboard draws."""

from typing import Annotated

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from farm.model import WorstElement
from farm.model.run import StoredResult

_Exponent = Annotated[int, Field(ge=-20_000, le=20_000)]


class Detail(BaseModel):
    inputs: list[str] = []
    where: str = ""
    elements: list[WorstElement] = []
    limit: FiniteFloat | None = None
    binades: Annotated[int, Field(ge=1, le=20_000)] = 1
    histogram: list[tuple[_Exponent, int, int, FiniteFloat]] = []


def detail_of(stored: StoredResult) -> Detail:
    try:
        return Detail.model_validate(stored.result.verdict.detail or {})
    except ValidationError:
        # A user's suite, or an imported file, may put anything there.
        return Detail()
