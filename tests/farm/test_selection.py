from dataclasses import replace

from farm.model.query import parse
from farm.model.selection import Part, Selection

STORED = {"suites": ["ops"], "backends": ["cpu"], "query": "", "depth": "quick", "timeout": 60.0}


def test_stored_json_gains_and_loses_no_key():
    stored = STORED | {"config": None, "of_a_later_release": [1]}
    assert Selection.from_json(stored).to_json() == stored
    assert replace(Selection.from_json(stored), check=True).to_json() == stored | {"check": True}


def test_a_new_run_stores_the_released_keys():
    selection = Selection(["ops"], ["ops"], backends=["cpu"], depth="quick", root="/project")
    assert selection.to_json() == STORED | {"suite_names": ["ops"], "parts": [], "compiling": (), "root": "/project"}


def test_parts_are_read_back():
    selection = Selection(parts=[Part(("ops",), ("cpu",), parse("op:add"))])
    assert Selection.from_json(selection.to_json()) == selection
