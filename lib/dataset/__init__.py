"""Recordings in; clips, cached features and batches out."""
