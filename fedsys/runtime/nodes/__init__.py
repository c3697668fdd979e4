"""The nodes of a run: as the server sees them, simulated or real, and as they see themselves."""
