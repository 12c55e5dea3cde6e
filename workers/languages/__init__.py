"""Runs raw kernels between guard bands. The modules here serve every language.

Each language has a folder, with a subclass of `runtime.Runtime` and `repro.txt`, the start of its repro scripts.
"""
