"""Makes the seeds of the fuzz targets in tests/fuzz, and runs each target for a given time."""
