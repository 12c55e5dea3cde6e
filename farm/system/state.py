"""Where a project keeps its state."""

from pathlib import Path


def state_folder(create: bool = True) -> Path:
    """The folder .farm, which holds the state of the current project."""
    folder = Path(".farm")
    if create and not folder.exists():
        folder.mkdir(exist_ok=True)
        # Otherwise the first run would make the checkout look modified.
        (folder / ".gitignore").write_text("*\n")
    return folder
