class SmarthomeError(Exception):
    """Something could not be done. The message names the file and the cause, and is fit to show as it is."""


class UsageError(SmarthomeError):
    """The options that were given cannot work, whatever the files hold. The commands exit with status 2."""
