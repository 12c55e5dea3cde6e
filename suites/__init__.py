"""What is tested. Built-in cases are written with the API that users have."""
