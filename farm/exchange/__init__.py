"""Moves runs into and out of a database, as files."""
