"""The file formats of runs: the farm's own exports, and JUnit reports."""
