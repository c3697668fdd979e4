"""A spiking network as one C file, in integers, with work only where there is a spike."""
