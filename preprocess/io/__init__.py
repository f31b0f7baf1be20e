"""Input files, atomic writes, tables, limits, weight downloads and errors."""
