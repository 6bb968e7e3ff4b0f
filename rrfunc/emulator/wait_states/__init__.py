"""Finds what the hardware needs between two instructions and does not supply by itself. No NumPy."""
