"""Passes that make and improve the tiles of one workgroup."""
