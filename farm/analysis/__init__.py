"""Decisions about results: findings, expectations, and comparisons of runs and backends."""
