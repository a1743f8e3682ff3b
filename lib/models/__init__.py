"""Networks only: no files, no losses."""
