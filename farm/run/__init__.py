"""Runs cases: finds workers, plans shards, sends them out and stores the results."""
