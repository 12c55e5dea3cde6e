"""Makes hard cases from an operator's samples. docs/hard-cases.md describes the axes.

Nothing here knows any operator. What one accepts is found by trying it on the CPU, in a sandbox.
"""
