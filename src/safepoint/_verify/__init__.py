"""The checks that hold the shipped machines to their rules."""
