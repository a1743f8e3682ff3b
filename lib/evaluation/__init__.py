"""Scoring a voice on its conversions of other people's speech."""
