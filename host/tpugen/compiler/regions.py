"""Where a box of an image lies in a memory, and the transfers that move it."""

from collections.abc import Iterator
from dataclasses import dataclass

from tpugen.compiler.layers import Box, Image, Pair


@dataclass(frozen=True)
class Region:
    """`planes` × `rows` runs of `length` bytes, in the host's window or in the buffer."""

    on_host: bool
    start: int
    length: int
    rows: int = 1
    row_stride: int = 0
    planes: int = 1
    plane_stride: int = 0

    @property
    def nbytes(self) -> int:
        return self.planes * self.rows * self.length

    def merged(self) -> "Region":
        """The same bytes in as few runs as there can be."""
        length = self.length
        loops: list[int] = []
        for count, stride in ((self.rows, self.row_stride), (self.planes, self.plane_stride)):
            if not loops and stride == length:
                length *= count
            elif count > 1:
                loops += [count, stride]
        return Region(self.on_host, self.start, length, *loops)

    def cut(self, most: int) -> Iterator["Region"]:
        """In order, as regions of at most `most` rows and planes."""
        step = most if self.rows <= most else 1
        for plane in range(0, self.planes, step):
            for row in range(0, self.rows, most):
                start = self.start + plane * self.plane_stride + row * self.row_stride
                rows, planes = min(most, self.rows - row), min(step, self.planes - plane)
                yield Region(
                    self.on_host,
                    start,
                    self.length,
                    rows,
                    self.row_stride,
                    planes,
                    self.plane_stride,
                )


@dataclass(frozen=True)
class View:
    """`box` of an image, laid out from `start` on: densely, unless it has `strides`."""

    on_host: bool
    start: int
    box: Box
    itemsize: int = 1
    strides: Pair | None = None

    @property
    def pixel_bytes(self) -> int:
        return self.strides[1] if self.strides else len(self.box.cs) * self.itemsize

    @property
    def row_bytes(self) -> int:
        return self.strides[0] if self.strides else len(self.box.xs) * self.pixel_bytes

    def position(self, part: Box) -> tuple[int, int]:
        """The first byte of `part`: its row's distance from the first row, and its place in it."""
        pixels, channels = part.xs.start - self.box.xs.start, part.cs.start - self.box.cs.start
        y = (part.ys.start - self.box.ys.start) * self.row_bytes
        return y, pixels * self.pixel_bytes + channels * self.itemsize

    def region(self, part: Box) -> Region:
        height, width, channels = part.shape
        start, length = self.start + sum(self.position(part)), channels * self.itemsize
        return Region(self.on_host, start, length, width, self.pixel_bytes, height, self.row_bytes)


def home_of(image: Image) -> View:
    """The whole image where it lives, which is the buffer if it has a place there."""
    start = image.storage.address if image.resident else image.storage.host
    start = (start or 0) + image.offset
    return View(not image.resident, start, image.box, image.itemsize, image.strides)
