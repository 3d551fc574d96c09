"""The settings of the row `mcp`."""

import attrs

FILE = "mcp.json"
_positive = attrs.validators.gt(0)


@attrs.frozen(eq=False, repr=False)
class Config:
    call_timeout_s: float = attrs.field(default=60, validator=_positive)
    """For one tool call."""
    connect_timeout_s: float = attrs.field(default=60, validator=_positive)
    """For starting a server and for each listing of its tools."""
    first_wait_s: float = attrs.field(default=5, validator=attrs.validators.ge(0))
    """How long after its start a step may wait for a server whose tools have never been seen."""
    idle_s: float = attrs.field(default=300, validator=_positive)
    """How long a project's servers outlast the work of its sessions."""
