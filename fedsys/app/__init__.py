"""Assembles the parts: the config, the Flower apps, the round loop, engines and the CLI."""
