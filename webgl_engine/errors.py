"""Every error that the engine raises."""


class EngineError(Exception):
    """The base of every error that the engine raises."""

    # Whether the message names the node at fault, which may not be the one that is running.
    names_node = False


class ModelError(EngineError):
    """The model cannot be read, or is not a valid ONNX graph."""


class InvalidArgumentError(EngineError, ValueError):
    """A feed, a tensor or an argument is not what the call needs."""


class UnsupportedError(EngineError):
    """The work is valid, but no shader does it on this device."""


class LimitError(EngineError):
    """The work is larger than the engine or the driver allows."""


class DeviceError(EngineError):
    """The OpenGL driver is missing, failed, or cannot be used from here."""


class OutOfMemoryError(DeviceError):
    """The GPU has no room for another texture."""


class ClosedError(EngineError):
    """The session, device, handler or tensor has been closed or disposed."""
