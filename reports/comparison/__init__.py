"""`compare`: several runs as one table."""
