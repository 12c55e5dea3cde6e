"""The database of runs and results. docs/store.md describes the schema."""
