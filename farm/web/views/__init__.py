"""What the dashboard shows. A view is a function from its parameters to plain data.

Its page renders that data, and its route of the API sends it as JSON, so the two cannot differ.
"""
