"""The entry points that run in processes which may never use milrun's API, and so must not import NumPy."""
