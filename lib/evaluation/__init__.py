"""Judging a voice by what it makes of other people's speech."""
