"""Makes tools of functions."""
