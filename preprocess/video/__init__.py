"""Containers, decoding, encoding and JPEG."""
