"""Turning audio into a voice."""
