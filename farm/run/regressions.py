"""Keeps the explored programs that have failed, in a file with one case on each line. Later runs include them."""

import json
from collections.abc import Iterable
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from farm.model import Case
from farm.model.errors import UsageError
from farm.model.text_files import decode_text
from farm.system.state import state_folder

_CASE = TypeAdapter(Case)


def path(create: bool = False) -> Path:
    return state_folder(create) / "regressions.jsonl"


def load() -> list[Case]:
    cases: dict[str, Case] = {}
    for number, line in enumerate(decode_text(path().read_bytes()).split("\n") if path().exists() else (), 1):
        try:
            cases |= {(case := _CASE.validate_json(line)).id: case} if line.strip() else {}
        except ValidationError as error:
            why = error.errors()[0]["msg"]
            raise UsageError(f"{path()}:{number} is not a stored case ({why}). Delete that line.") from None
    return list(cases.values())


def keep(cases: Iterable[Case]) -> None:
    if lines := [json.dumps(vars(case)) for case in cases]:
        with path(create=True).open("a", encoding="utf-8") as file:
            # The first line feed ends a line that an editor or a kill has left open.
            file.write("".join(f"\n{line}" for line in lines))
