"""Errors, settings, files and the door to the engine's surroundings."""
