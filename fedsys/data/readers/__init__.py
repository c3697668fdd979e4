"""A reader for each form of data. Start at sources.py."""
