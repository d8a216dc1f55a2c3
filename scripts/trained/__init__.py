"""Converts trained models with coremltools, and checks milrun against PyTorch on them."""
