"""What loading and calling raise."""


class LoadError(ValueError):
    """The file is no module, or cannot run on this machine."""


class CallError(ValueError):
    """The inputs do not fit the model."""
