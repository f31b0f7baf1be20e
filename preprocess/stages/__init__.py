"""One module for each stage of preparation."""
