"""Runs raw kernels under guard, in any language. A `Runtime` is all that a language has to add."""
