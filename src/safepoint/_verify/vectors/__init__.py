"""Vector files, whose format is in spec/vectors/README.md: reading, replaying and generating."""
