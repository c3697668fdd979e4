"""An experiment's settings: their schema, the registry of parts, and reading files."""
