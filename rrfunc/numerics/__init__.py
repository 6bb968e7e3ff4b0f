"""Number formats, packing, MX quantisation and host layouts of scales."""
