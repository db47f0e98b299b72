"""safepoint and its peers on the same scripted work. Run `python -m benchmarks --help`."""
