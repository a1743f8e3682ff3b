"""Networks that several families share, and the pretrained ones: no files, no losses."""
