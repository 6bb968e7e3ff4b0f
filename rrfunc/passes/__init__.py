"""The passes, one to a file, and the pipeline that composes them."""
