"""A finished run, applied to new recordings."""
