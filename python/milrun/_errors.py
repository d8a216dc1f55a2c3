from ._advice import for_python


class Error(RuntimeError):
    """Anything that milrun reports. It is raised as itself when a file cannot be read or memory runs out."""

    __module__ = "milrun"

    def __init__(self, *args: object) -> None:
        super().__init__(*(for_python(arg) if isinstance(arg, str) else arg for arg in args))


class ModelError(Error):
    """The model is damaged, inconsistent or not supported."""

    __module__ = "milrun"


class InputError(Error, ValueError):
    """An input, a state or an argument does not fit the model."""

    __module__ = "milrun"


class CallTimeoutError(Error, TimeoutError):
    """A call took longer than its `timeout`."""

    __module__ = "milrun"
