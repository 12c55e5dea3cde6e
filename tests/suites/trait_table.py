"""The traits of every operator, spelled out, so that a review sees a looser rule. Run it to rewrite the file."""

from pathlib import Path

from farm import Traits
from farm.suites.ops import opinfo
from farm.suites.ops.traits import traits_of

FILE = Path(__file__).parents[1] / "data/traits.txt"


def _spelled(name, value):
    if value is True:
        return name
    if callable(value):
        return f"{name}={value.__qualname__.partition('.')[0].strip('_<>')}"
    return f"{name}={','.join(map(str, value))}"


def lines():
    found = []
    for op in sorted(opinfo.names()):
        traits = vars(traits_of(op))
        others = (_spelled(name, x) for name, x in traits.items() if name != "kind" and x != getattr(Traits(), name))
        found.append(" ".join([f"{op}:", traits["kind"], *others]))
    return found


if __name__ == "__main__":
    FILE.write_text("\n".join(lines()) + "\n")
