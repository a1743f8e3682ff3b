"""The live driver of the pipeline: audio comes in blocks, and what a file measures as a whole is estimated so far."""
