"""Number formats, and the orders in which matrices are stored."""
