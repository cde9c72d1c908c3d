"""Checks what an endpoint sends against the rules of the PCI Express Base Specification.

The rules are checked on the bytes, with no help from the bus model. The numbers in the messages are
the specification's sections.
"""

import struct
from dataclasses import dataclass

_READ, _WRITE, _LONG = 0x00, 0x40, 0x20  # of the first byte, Fmt and Type
_COMPLETION, _WITH_DATA, _LOCKED = 0x0A, 0x40, 0x01
_ECHOED_BITS = 0x00F8_3000  # traffic class, two attributes and two bits of tag


class BrokenRule(AssertionError):
    pass


def _require(holds: object, rule: str, tlp: bytes) -> None:
    if not holds:
        raise BrokenRule(f"{rule}; the TLP starts {tlp[:16].hex(' ', -4)}")


@dataclass(frozen=True)
class Settings:
    """Records what configuration space allowed as a TLP began. Sizes are in bytes."""

    id: int
    bus_master: bool
    max_payload: int
    max_read_request: int


class Header:
    def __init__(self, tlp: bytes) -> None:
        self.dwords = struct.unpack(">4I", tlp[:16].ljust(16, b"\0"))
        first, second, third, fourth = self.dwords
        self.code, self.kind, self.long = tlp[0], tlp[0] & 0x1F, bool(tlp[0] & _LONG)
        self.size = 4 * (first & 0x3FF or 1024)
        self.is_completion = self.kind & ~_LOCKED == _COMPLETION
        self.is_posted = self.code & ~_LONG == _WRITE or self.kind >= 0x10
        self.address = third << 32 | fourth if self.long else third
        self.first_enables, self.last_enables = second & 0xF, second >> 4 & 0xF
        self.requester, self.tag = divmod((third if self.is_completion else second) >> 8, 256)
        self.status, self.byte_count = second >> 13 & 7, second & 0xFFF or 4096

    def enabled_bytes(self) -> list[int]:
        """Returns the addresses of the bytes that the request enables."""
        last = self.last_enables if self.size > 4 else self.first_enables
        masks = {self.size // 4 - 1: last, 0: self.first_enables}
        return [self.address + n for n in range(self.size) if masks.get(n // 4, 15) >> n % 4 & 1]


class TlpRules:
    """Checks an endpoint's TLPs, for which it must be shown every TLP in both directions.

    `reads` has the endpoint's reads that are still open.
    """

    def __init__(self) -> None:
        self.reads: dict[int, Header] = {}
        self.owed: dict[tuple[int, int], Header] = {}

    def received(self, tlp: bytes) -> None:
        header = Header(tlp)
        if header.is_completion:
            read, ends = (
                self.reads.get(header.tag),
                header.status or header.byte_count == header.size,
            )
            if read and read.requester == header.requester and ends:
                del self.reads[header.tag]
        elif not header.is_posted:
            self.owed[header.requester, header.tag] = header

    def sent(self, tlp: bytes, settings: Settings) -> None:
        header = Header(tlp)
        payload = header.size if header.code & _WITH_DATA else 0
        whole = len(tlp) == (16 if header.long else 12) + payload
        _require(whole, "2.2.2: Length must agree with the data", tlp)
        _require(payload <= settings.max_payload, "2.2.2: above Max_Payload_Size", tlp)
        if header.is_completion:
            self._check_completion(header, tlp, settings)
        else:
            self._check_request(header, tlp, settings)

    def _check_request(self, header: Header, tlp: bytes, settings: Settings) -> None:
        code, address, size = header.code & ~_LONG, header.address, header.size
        _require(code in (_READ, _WRITE), "2.2.1: an endpoint sends only memory requests", tlp)
        _require(settings.bus_master, "7.5.1.1: a request without Bus Master Enable", tlp)
        _require(header.requester == settings.id, "2.2.6.2: the wrong Requester ID", tlp)
        _require(not header.dwords[0] & 0x00FF_FC00, "2.2.6: an option that was not enabled", tlp)
        _require(header.long == bool(address >> 32), "2.2.4.1: the wrong address format", tlp)
        _require(address % 4 == 0, "2.2.4.1: reserved address bits", tlp)
        _require(address % 4096 + size <= 4096, "2.2.7: across a 4 KiB boundary", tlp)
        enabled = header.enabled_bytes()
        if size == 4:
            _require(header.last_enables == 0, "2.2.5: Last DW BE of a single DW", tlp)
        else:
            _require(header.first_enables and header.last_enables, "2.2.5: an empty BE", tlp)
            gapless = len(enabled) == enabled[-1] - enabled[0] + 1
            _require(gapless or (size, address % 8) == (8, 0), "2.2.5: a gap in the bytes", tlp)
        if code == _READ:
            _require(size <= settings.max_read_request, "2.2.7: above Max_Read_Request_Size", tlp)
            _require(header.tag < 32, "2.2.6.2: an extended tag", tlp)
            _require(header.tag not in self.reads, "2.2.6.2: a tag that is in use", tlp)
            self.reads[header.tag] = header

    def _check_completion(self, header: Header, tlp: bytes, settings: Settings) -> None:
        request = self.owed.pop((header.requester, header.tag), None)
        if request is None:
            _require(False, "2.2.9: a completion that nobody asked for", tlp)
            return
        first, second, third, _ = header.dwords
        echoes = first & 0x00FF_FC00 == request.dwords[0] & _ECHOED_BITS
        _require(echoes, "2.2.9: TC, attributes and tag must be those of the request", tlp)
        _require(second >> 16 == settings.id, "2.2.9: the wrong Completer ID", tlp)
        locked = request.kind == _LOCKED
        _require(header.code & ~_WITH_DATA == _COMPLETION | locked, "2.2.1: the wrong type", tlp)
        _require(header.status in (0, 1, 4), "2.2.9: a status that is not for this request", tlp)
        has_data = bool(header.code & _WITH_DATA)
        _require(has_data == (header.status == 0), "2.3.1.1: data goes only with success", tlp)
        _require(first & 0x3FF == has_data * request.size // 4, "2.2.9: the wrong Length", tlp)
        count, lower_address = 4, 0
        if request.kind in (_READ, _LOCKED):
            enabled = request.enabled_bytes() or [request.address]
            count, lower_address = enabled[-1] - enabled[0] + 1, enabled[0] % 128
        elif request.kind in (0x0C, 0x0D, 0x0E):  # atomic operations; the last has two operands
            count = request.size // (2 if request.kind == 0x0E else 1)
        _require(second & 0x1FFF == count % 4096, "2.3.1.1: the wrong Byte Count", tlp)
        _require(third & 0xFF == lower_address, "2.3.1.1: the wrong Lower Address", tlp)
