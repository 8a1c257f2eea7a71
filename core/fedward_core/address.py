"""The coordinator's address, as an invitation gives it."""

import re

from fedward_core.errors import InputError

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]{2,45})\]|([\w.-]{1,253})):([0-9]{1,5})", re.ASCII)


def host_and_port(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match[3]) < 2**16:
        raise InputError(
            f"{address[:300]!r} is not a coordinator's address.",
            "Give it as host:port, such as coordinator.example.org:443.",
        )
    return match[1] or match[2], int(match[3])
