"""Trained models (voices, vocoders and speech models) and their files."""
