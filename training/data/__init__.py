"""Splits, the Dataset, the loader, sampling and augmentation."""
