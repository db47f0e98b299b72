"""The thin layer that performs what the machines decide."""
