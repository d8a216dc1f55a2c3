"""Runs the tests that ship in the coremltools wheel on milrun."""
