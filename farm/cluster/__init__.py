"""All that touches Ray. A run with no address has a cluster of one host to itself. See docs/cluster.md."""
