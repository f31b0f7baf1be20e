"""The run folder, checkpoints and predictions."""
