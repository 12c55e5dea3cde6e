"""Makes hard cases by mutating an operator's OpInfo samples. `plan.py` explains how.

No code here knows a particular operator. What an operator accepts is found by trying calls on the CPU, in a sandbox.
"""
