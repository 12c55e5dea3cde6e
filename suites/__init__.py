"""The built-in suites. They import only `farm` and `farm.authoring`, as a user's suite would."""
