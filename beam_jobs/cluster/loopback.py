"""Makes Beam's Java servers listen on the address that they are given.

They are given a loopback address, but keep only its port, and so listen on every interface. The job
server asks for no password and runs any program that a job names, so anyone on the network could run
programs as the user. No setting changes this. In our copy of Beam's core jar we therefore turn the one call
`forPort(address.getPort())` into `forAddress(address)`. The class format is in chapter 4 of the JVM
specification.
"""

import re
import struct
from pathlib import Path

from beam_jobs.cluster.jars import change_class, text_constant

_CLASS = "org/apache/beam/sdk/fn/server/ServerFactory$InetSocketAddressServerFactory.class"
_TEXT, _LONG, _DOUBLE, _METHOD, _NAME_AND_TYPE = 1, 5, 6, 10, 12
_CONSTANT_BYTES = {_LONG: 8, _DOUBLE: 8, 7: 2, 8: 2, 15: 3, 16: 2, 19: 2, 20: 2}  # All others: 4.
_INVOKE_VIRTUAL, _INVOKE_STATIC, _NO_OPERATION = b"\xb6", b"\xb8", b"\x00"


def keep_servers_on_loopback(jar: Path) -> None:
    change_class(jar, _CLASS, _bind_to_address)


def _bind_to_address(class_file: bytes) -> bytes:
    pool, rest = _split_constants(class_file)

    def first_part(constant: int) -> bytes:
        return pool[int.from_bytes(pool[constant][1:3])]

    def second_part(constant: int) -> int:
        return int.from_bytes(pool[constant][3:5])

    def method_called(name: bytes) -> int:
        (method,) = (
            number
            for number, constant in enumerate(pool)
            if constant[:1] == bytes([_METHOD]) and first_part(second_part(number)) == text_constant(name)
        )
        return method

    for_port = method_called(b"forPort")
    signature = second_part(for_port)
    result_type = pool[second_part(signature)].partition(b")")[2]
    pool[signature] = struct.pack(">BHH", _NAME_AND_TYPE, len(pool), len(pool) + 1)
    pool += [text_constant(b"forAddress"), text_constant(b"(Ljava/net/SocketAddress;)" + result_type)]

    call = _INVOKE_STATIC + for_port.to_bytes(2)
    before, after = re.split(_INVOKE_VIRTUAL + b".." + re.escape(call), rest, flags=re.DOTALL)
    rest = before + 3 * _NO_OPERATION + call + after
    return class_file[:8] + len(pool).to_bytes(2) + b"".join(pool) + rest


def _split_constants(class_file: bytes) -> tuple[list[bytes], bytes]:
    """Split a class file into its constants by number (unused numbers are empty) and all that follows."""
    pool, at = [b""], 10
    while len(pool) < int.from_bytes(class_file[8:10]):
        tag = class_file[at]
        size = (
            2 + int.from_bytes(class_file[at + 1 : at + 3]) if tag == _TEXT else _CONSTANT_BYTES.get(tag, 4)
        )
        pool.append(class_file[at : at + 1 + size])
        if tag in (_LONG, _DOUBLE):
            pool.append(b"")
        at += 1 + size
    return pool, class_file[at:]
