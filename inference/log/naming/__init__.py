"""From frames to named stretches of time: by words, or by a trained run."""
