"""The machine that we run on: its files, processors, memory, terminal and imports."""
