"""How pages write numbers."""

from farm.web import formats


def test_figures_never_round_to_the_better_side():
    assert list(map(formats.percent, (1, 0.9999999, 0.29, 1e-9, 0))) == ["100%", "99.99%", "29.00%", "<0.01%", "0.00%"]
    assert list(map(formats.figure, (1.0001, 1, 0.25, 12345.6, 2e7, 1e30))) == [">1", "1", "0.25", "12,346", "2e7", "∞"]
