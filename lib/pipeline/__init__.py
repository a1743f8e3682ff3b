"""Conversion: the stages in `stages`, and the driver that takes a whole source through them in tiles."""
