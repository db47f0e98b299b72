"""Turns runs, events and errors into text and JSON for the terminal."""
