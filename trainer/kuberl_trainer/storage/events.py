"""TensorBoard's event records. They are encoded here because importing tensorboardX also imports torch.

The field numbers are those of TensorBoard's event.proto and summary.proto, and the framing is TFRecord's.
"""

import struct
from collections.abc import Mapping
from functools import reduce
from math import copysign, inf
from time import time

_LARGEST_FLOAT32 = 3.4028234e38
_CRC32C_TABLE = [reduce(lambda crc, _: (crc >> 1) ^ (0x82F63B78 * (crc & 1)), range(8), byte) for byte in range(256)]


def file_header() -> bytes:
    return _record(0, _field(3, b"brain.Event:2"))


def restart(step: int) -> bytes:
    """Return a record that makes TensorBoard discard what was already logged at this step and later ones."""
    return _record(step, _field(7, b"\x08\x01"))  # session_log {status: START}


def scalars(step: int, numbers: Mapping[str, float]) -> bytes:
    values = (_field(1, tag.encode(errors="replace")) + b"\x15" + _float32(value) for tag, value in numbers.items())
    return _record(step, _field(5, b"".join(_field(1, value) for value in values)))  # summary {value {tag, value}}


def _float32(value: float) -> bytes:
    return struct.pack("<f", copysign(inf, value) if abs(value) > _LARGEST_FLOAT32 else value)


def _record(step: int, content: bytes) -> bytes:
    event = b"\x09" + struct.pack("<d", time()) + b"\x10" + _varint(step) + content
    return b"".join(part + _checksum(part) for part in (struct.pack("<Q", len(event)), event))


def _field(number: int, data: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _checksum(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC32C_TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
