"""Planning a run, the training loop, optimizers and distribution."""
