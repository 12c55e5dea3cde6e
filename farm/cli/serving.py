"""The commands that show results in a browser."""


def serve() -> None:
    """Serve the dashboard and its API."""
    raise NotImplementedError


def report() -> None:
    """Write a run as one HTML file."""
    raise NotImplementedError
