"""Defines the errors that tpugen raises on purpose."""


class TpugenError(Exception):
    """This is the base of every error whose message is meant for the user."""


class InputError(TpugenError, ValueError):
    """A model, program, configuration or tensor cannot be used. The exit status is 2."""


class ToolError(TpugenError):
    """An external tool is missing or failed. The exit status is 1."""


class DeviceError(TpugenError):
    """The device did not complete a program. The exit status is 1."""


class CheckError(TpugenError):
    """A result differs from that of the golden model, or of the model's own runtime.

    The exit status is 1.
    """


def explained(error: BaseException) -> str:
    """Returns the cause of an error for a user to read, whoever raised it."""
    if isinstance(error, TpugenError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"tpugen itself failed, with a {type(error).__name__}"
