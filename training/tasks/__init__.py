"""Classification, finding segments, and their metrics."""
