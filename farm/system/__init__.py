"""What the farm needs from the machine that it runs on: git, caches, drivers and users' Python files."""
