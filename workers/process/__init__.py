"""Starting, watching and ending executor processes. Nothing here imports torch."""
