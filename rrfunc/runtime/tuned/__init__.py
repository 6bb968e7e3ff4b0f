"""The tuning results that are kept on disk, and the calls that they serve."""
