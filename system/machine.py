"""How compiled modules are run on this host."""

from pathlib import Path

from ..models.values import Record


class Machine(Record):
    """The driver that runs a module, and the programs through which it is reached."""

    driver: str
    flags: tuple[str, ...] = ()
    """For IREE's command-line tools. A CPU's come from its `RuntimeOptions` instead."""
    tools: Path | None = None
    """The folder of IREE's command-line tools. None runs modules on this CPU, from Python."""
    launcher: tuple[str, ...] = ()
    emulated: bool = False
