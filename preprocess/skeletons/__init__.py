"""The skeleton schema, file readers and view normalisation."""
