"""Feature extraction: content, pitch, energy, speaker embeddings and phones."""
