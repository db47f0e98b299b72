"""The stored format: records, their bytes, and the checkpoint document."""
