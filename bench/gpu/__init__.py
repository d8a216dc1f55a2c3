"""The GPU benchmark. It must import nothing beyond NumPy and PyTorch, as a rented machine may have no network."""
