"""Runs the schedules of farm.toml. See docs/cluster.md."""
