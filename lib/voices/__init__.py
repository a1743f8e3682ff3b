"""The Voice type and its file formats."""
