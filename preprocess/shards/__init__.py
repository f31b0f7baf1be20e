"""The on-disk format of prepared sets."""
