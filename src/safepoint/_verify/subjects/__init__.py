"""One module for each machine or composition that is checked. Each defines `SUBJECT`."""
