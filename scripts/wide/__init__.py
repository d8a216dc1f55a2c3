"""The wide set: ordinary architectures, converted as an app developer would, for `python -m bench`."""
