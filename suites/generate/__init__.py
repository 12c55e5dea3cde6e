"""Makes the shapes, layouts, values and variants of cases, for every suite."""
