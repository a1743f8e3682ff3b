"""Shared by the tests: reference vectors, made-up sounds and stand-in models."""
