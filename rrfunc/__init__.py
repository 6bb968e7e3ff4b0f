"""A functional GPU kernel compiler."""
