"""Kubernetes resource quantities, such as `500m` and `4Gi`."""

import re
from decimal import Decimal

MIB = 2**20
QUANTITY_PATTERN = r"^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$"
_SCALES = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{suffix: Decimal(1000) ** power for power, suffix in enumerate("kMGTPE", 1)},
    **{f"{suffix}i": Decimal(1024) ** power for power, suffix in enumerate("KMGTPE", 1)},
}


def parse_quantity(quantity: int | str) -> Decimal:
    match = re.fullmatch(QUANTITY_PATTERN, str(quantity))
    if match is None:
        raise ValueError(f"{quantity!r} is not a quantity. Write one such as 2, 500m or 4Gi")
    number, suffix = match.group(1), match.group(2) or ""
    return Decimal(number) * _SCALES[suffix] if suffix in _SCALES else Decimal(number + suffix)
