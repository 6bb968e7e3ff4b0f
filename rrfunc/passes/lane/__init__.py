"""Passes on the registers and addresses of one lane."""
