"""Checks each opcode before the unpickler gets it, since a few bytes can make that fill all memory.

One regular expression skips over whole runs of harmless opcodes, so this costs little beside unpickling.
"""

import io
import itertools
import re
from typing import BinaryIO

from shardwright.errors import SourceError
from transforms import limits
from transforms.sources.pickle.hashing import REPLACEMENTS, Pace

PADDING = b"\0\r\n"  # May follow a pickle.

_READ_BYTES = 16 << 10
_OPCODE_WEIGHT = 64  # About how many bytes of Python objects one byte of opcodes can make.
_MEMO_ENTRIES = 1 << 24
_FRAME, _PUT, _LONG_BINPUT = b"\x95pr"
_LENGTH_BYTES = {**dict.fromkeys(b"TXB\x8b", 4), **dict.fromkeys(b"\x8d\x8e\x96", 8)}
_BARE = rb"[(.01NR\]abelos})\x81\x88\x89\x8f\x92-\x94\x00\r\n]"
_TUPLES = b"t\x85\x86\x87"
# A tuple around the one before it. Hashing a deep one overflows the C stack, or takes for ever.
_OUTER_TUPLE = rb"(?:\x94|q.|r.{4})?+(?:[t\x85-\x87]|(?:h.|j.{4})[\x86\x87]|(?:h.|j.{4}){2}\x87)"
_OTHERS_WITH_ARGUMENT = b"KhqMJjGFILSVgciUC\x8a\x8c\x80"


def _counted(length_suffix: bytes) -> bytes:
    return b"(?:" + b"|".join(rb"\x%02x%s.{%d}" % (n, length_suffix, n) for n in range(256)) + b")"


# A run of harmless opcodes, and the one that ends it if that inserts keys. Any other ends the search.
_HARMLESS = re.compile(
    rb"((?:%s)*+)(?:([ud\x90\x91])|.*)"
    % b"|".join(
        (
            _BARE + b"++",
            rb"[Khq\x80].",
            rb"G.{8}",
            rb"[t\x85-\x87](?!(?:%s){%d})" % (_OUTER_TUPLE, limits.NESTING),
            rb"[UC\x8a\x8c]" + _counted(b""),
            rb"M..",
            rb"[Jj].{4}",
            rb"r...\x00",
            rb"[TXB]" + _counted(rb"\x00\x00\x00"),
            rb"[FILSVg][^\n]*+\n",
            rb"p[0-9]{1,7}\n",
            rb"[ci][^\n]*+\n[^\n]*+\n",
        )
    ),
    re.DOTALL,
)


class Budget:
    """Limits the memory that a pickle may ask for, given the bytes that it takes in its file."""

    def __init__(self, stored_bytes: int) -> None:
        self._stored_bytes = stored_bytes
        self.limit = limits.most_expanded(stored_bytes)
        self._spent = 0
        self._opcodes = 0
        self.pace = Pace()

    def spend(self, size: int) -> None:
        self._spent += size
        self.check(self._spent)

    def spend_on_opcodes(self, size: int) -> None:
        self._opcodes += size
        if self._opcodes * 2 > limits.EXPANSION_RATIO * self._stored_bytes:
            self.check(self._opcodes * _OPCODE_WEIGHT)

    def check(self, size: int) -> None:
        if size > self.limit:
            raise SourceError(
                f"its {self._stored_bytes:,} bytes would expand to more than {self.limit:,} in memory, which "
                "is the limit. If it is not damaged, decompress it first, or save the arrays as HDF5 or NPZ."
            )


class Screened(io.RawIOBase):
    """Hands on only bytes that it has looked at, and fails when the next one would be unsafe."""

    def __init__(self, stream: BinaryIO, budget: Budget) -> None:
        self._stream = stream
        self._budget = budget
        self._passed = memoryview(b"")
        self._unseen = bytearray()
        self._payload = 0  # Bytes still to come of a long string, which need no look.
        self._position = 0
        self._refusal: str | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._budget.pace.check()
        while not self._passed:
            if self._refusal:
                raise SourceError(self._refusal)
            if self._payload:
                count: int = self._stream.readinto(buffer[: self._payload])  # type: ignore[attr-defined]
                self._payload -= count
                self._position += count
                self._budget.pace.allow(count // 4)  # For inflating and decoding it.
                return count
            more = self._stream.read(max(_READ_BYTES, len(self._unseen)))
            if not more:
                if self._unseen:
                    raise EOFError
                return 0
            self._unseen += more
            self._budget.check(len(self._unseen) * 4)
            passed = bytearray()
            end = self._scan(self._unseen, passed)
            self._passed, self._unseen = memoryview(passed), self._unseen[end:]
            self._budget.pace.allow(end)
            self._position += end
        count = min(len(buffer), len(self._passed))
        buffer[:count] = self._passed[:count]
        self._passed = self._passed[count:]
        return count

    def _scan(self, data: bytearray, passed: bytearray) -> int:
        """Add what the unpickler may get to `passed`, and count the bytes of `data` that this stands for."""
        at = 0
        while True:
            runs = _HARMLESS.findall(data, at)
            end = at + sum(map(len, itertools.chain.from_iterable(runs)))
            passed += b"".join([run + REPLACEMENTS[last] for run, last in runs])
            if end - at < 4 * _READ_BYTES:  # More is one long line: the text form of an array.
                self._budget.spend_on_opcodes(end - at)
            else:
                self._budget.spend(end - at)
            at = end
            if at == len(data) or (end := self._skip_special(data, at)) == at:
                return at
            passed += data[at:end]
            if end > len(data):
                self._payload = end - len(data)
                return len(data)
            at = end

    def _skip_special(self, data: bytearray, at: int) -> int:
        """Return the end of the opcode at `at`; `at` itself if it is refused, or not whole yet."""
        opcode = data[at]
        if opcode in _OTHERS_WITH_ARGUMENT:
            return at
        if opcode in _TUPLES:
            self._refusal = f"it is nested more than {limits.NESTING} deep. Flatten it."
            return at
        if opcode == _PUT:
            end = data.find(b"\n", at) + 1
            digits = data[at + 1 : end].strip()
            index = int(digits) if digits.isdigit() and len(digits) < 20 else None
            return self._skip_memo(index, at, end) if end else at
        width = {_FRAME: 8, _LONG_BINPUT: 4}.get(opcode) or _LENGTH_BYTES.get(opcode)
        if width is None:
            self._refusal = (
                f"it is damaged at byte {self._position + at}, or not a plain pickle (opcode {opcode:#04x}). "
                "Fetch it again. Files of joblib or PyTorch need a function in `source.loader`."
            )
            return at
        end = at + 1 + width
        if end > len(data):
            return at
        number = int.from_bytes(data[at + 1 : end], "little")
        if opcode == _LONG_BINPUT:
            return self._skip_memo(number, at, end)
        if opcode == _FRAME:
            # Frames are only hints for buffering, and a false one would make the unpickler skip bytes.
            data[at + 1 : end] = bytes(width)
            return end
        self._budget.spend(number)
        return end + number

    def _skip_memo(self, index: int | None, at: int, end: int) -> int:
        # The unpickler grows its memo table up to whatever index it is given.
        if index is not None and index <= max(_MEMO_ENTRIES, self._position + at):
            return end
        self._refusal = f"it is damaged at byte {self._position + at} (an impossible index). Fetch it again."
        return at
