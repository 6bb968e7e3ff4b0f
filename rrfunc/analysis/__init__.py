"""Questions that passes ask of a graph. None changes it."""
