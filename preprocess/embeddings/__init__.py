"""Features of frames, from a frozen image or video encoder."""
