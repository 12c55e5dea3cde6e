"""Runs a whole model, and finds the submodule in which it first goes wrong."""
