"""The errors that tpugen raises on purpose."""


class TpugenError(Exception):
    """Base of every error whose message is meant for the user."""


class InputError(TpugenError, ValueError):
    """A model, program, configuration or tensor cannot be used. Exit status 2."""


class ToolError(TpugenError):
    """An external tool is missing or failed. Exit status 1."""


class DeviceError(TpugenError):
    """The device did not complete a program. Exit status 1."""


class CheckError(TpugenError):
    """A result differs from the golden model's. Exit status 1."""
