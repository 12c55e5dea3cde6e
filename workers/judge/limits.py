"""The judge's main thresholds. docs/judge.md explains them."""

# The error in ULP that each class of function may have, as (32 bits and more, 16 bits and fewer). Each is the loosest
# limit that the OpenCL C specification, "Relative Error as ULPs", gives to a function of that class.
ULP_LIMITS = {"arithmetic": (0.5, 0.5), "division": (3, 1.5), "elementary": (6, 2.5), "special": (16, 4)}

#: An element's budget is this many times the most that noise moved it. A few runs only sample the worst case.
MOVEMENT_FACTOR = 4
#: The budget has this many ULP more, for the rounding of the output itself.
OUTPUT_ULPS = 2
