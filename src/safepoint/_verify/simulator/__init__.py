"""A deterministic simulator of the real runner, described in spec/simulator.md."""
