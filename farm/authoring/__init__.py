"""What authors of kernels and suites use. `farm` exports the public names."""
