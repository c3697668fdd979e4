"""Writes a trained network in formats that need no fedsys, and runs the files to check them."""
