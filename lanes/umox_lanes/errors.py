"""The one error that is shown to the owner, in place of a traceback."""


class UserError(Exception):
    """Something that the owner can put right. The message says what happened, then what to do."""
