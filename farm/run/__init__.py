"""The coordinator: it finds workers, plans shards, sends them out and stores what comes back."""
