"""Errors, settings, files and the Host protocol."""
