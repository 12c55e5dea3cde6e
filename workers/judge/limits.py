"""How many ULP each class of math function may miss by."""

# As (32 bits and more, 16 bits and fewer). Each is the loosest limit that the OpenCL C specification,
# "Relative Error as ULPs", gives to a function of that class.
ULP_LIMITS = {"arithmetic": (0.5, 0.5), "division": (3, 1.5), "elementary": (6, 2.5), "special": (16, 4)}

#: An element may miss by this many times the most that noise moved it.
MOVEMENTS = 4
#: It may miss by this many ULP more, for the rounding of the output itself.
OUTPUT_ULPS = 2
