class SmarthomeError(Exception):
    """Something could not be done. The message names the file and the cause, and is fit to show as it is."""
