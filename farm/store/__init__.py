"""The database of runs and results. docs/architecture.md describes the schema."""
