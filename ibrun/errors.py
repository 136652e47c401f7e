"""The errors that users are meant to see."""

import errno


class UserError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy, in a line or two."""


class JobsFailed(UserError):
    """Some of a command's jobs or studies failed. ``failures`` has the cause of each, and the rest have finished."""

    def __init__(self, message: str, failures: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.failures = failures or {}


def explain(error: BaseException) -> str:
    """Give the cause of an error, and its remedy if one is known."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"The disk is full ({error.strerror}). Free some space; the same command then goes on from here."
    if isinstance(error, OSError) and error.filename:
        path = error.filename2 or error.filename  # a failed move names its target second
        if isinstance(error, PermissionError):  # which is also how Windows reports a file that is open elsewhere
            return f"Cannot use {path}: {error.strerror}. Close it if another program has it open, or allow access."
        return f"Cannot use {path}: {error.strerror}. Check its path and permissions."
    if isinstance(error, MemoryError):
        return "Memory ran out. Use fewer repeats or narrower layers, or close other programs."
    if type(error).__name__ == "OutOfMemoryError":  # torch's, which this module must not import
        return "The GPU's memory ran out. Use fewer repeats, a smaller batch.size, or device=cpu."
    if "timed-out too many times" in str(error):  # submitit raises this inside the job, in place of requeuing it
        return (
            "It reached its time limit too often. The same command goes on from here; "
            "raise hydra.launcher.timeout_min to finish sooner."
        )
    return f"{type(error).__name__}: {error}"
