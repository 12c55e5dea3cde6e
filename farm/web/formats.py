"""Formats numbers and times for the pages."""

import math
from collections.abc import Callable
from datetime import datetime, timedelta

from markupsafe import Markup, escape

from farm.model import ERROR_CAP
from farm.model.wording import counted


def count(number: int, noun: str = "") -> str:
    return counted(number, noun) if noun else f"{number:,}"


def percent(share: float | None) -> str:
    """Rounds down, so that 100% means all."""
    if share is None:
        return "n/a"
    if share == 1:
        return "100%"
    hundredths = min(math.floor(round(share * 10_000, 6)), 9999)
    return "<0.01%" if share and not hundredths else f"{hundredths / 100:.2f}%"


def figure(value: float | None) -> str:
    """An error, or a miss in ULP. One that is just over 1 never reads as 1."""
    if value is None:
        return ""
    # A 32-bit column rounds the cap.
    if value >= ERROR_CAP * 0.999:
        return "∞"
    text = f"{value:,.0f}" if 100 <= value < 1e5 else f"{value:.3g}".replace("e+0", "e").replace("e+", "e")
    return ">1" if text == "1" and value > 1 else text.replace("e-0", "e-")


def moment(time: datetime) -> str:
    return f"{time.day} {time:%b %Y, %H:%M} UTC"


def duration(length: timedelta | float) -> str:
    seconds = length.total_seconds() if isinstance(length, timedelta) else length
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms"
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def breakable(name: str) -> Markup:
    """A case's id, which may wrap between its parts."""
    return escape(name).replace("/", Markup("/<wbr>")).replace("+", Markup("+<wbr>"))


def sentence(message: str) -> str:
    """The farm's messages follow `error:` on a terminal, and here they stand alone. A key stays as it is typed."""
    return message[:1].upper() + message[1:] if message.partition(" ")[0].isalpha() else message


FILTERS: dict[str, Callable[..., str]] = {
    "n": count,
    **{each.__name__: each for each in (percent, figure, moment, duration, breakable, sentence)},
}
