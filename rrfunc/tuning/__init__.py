"""Searching for the fastest schedule, keeping what is found, and building many kernels at once."""
