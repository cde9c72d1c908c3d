"""What the lowering rules share: tensors' storage, and the geometry of a sliding window."""

from collections.abc import Iterator

from tpugen.compiler.graph import MAX_TENSOR_BYTES, Graph, Node, Tensor
from tpugen.compiler.layers import Image, Pair, Storage


class Context:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.storages: dict[str, Storage] = {}  # in the order in which they were first met

    def storage(self, tensor: Tensor) -> Storage:
        if tensor.name not in self.storages:
            data = None if tensor.data is None else tensor.data.tobytes()
            self.storages[tensor.name] = Storage(tensor.name, tensor.nbytes, data)
        return self.storages[tensor.name]

    def rows(self, tensor: Tensor, channels: int) -> Image:
        """The tensor as a matrix with rows of `channels`."""
        itemsize = tensor.nbytes // tensor.size
        return Image(self.storage(tensor), tensor.size // channels, 1, channels, 0, itemsize)

    def batch(self, node: Node) -> Iterator[tuple[Image, Image]]:
        """The node's input and output image, for each sample of its batch."""

        def images(tensor: Tensor) -> list[Image]:
            step, storage = tensor.size // tensor.shape[0], self.storage(tensor)
            _, height, width, channels = tensor.shape
            return [Image(storage, height, width, channels, n) for n in range(0, tensor.size, step)]

        source, target = self.graph.operands(node)[0], self.graph.result(node)
        return zip(images(source), images(target), strict=True)

    def padding(self, node: Node, window: Pair, channels: int) -> Pair:
        """The padding above and to the left, once the output is seen to have the right shape."""
        source, target = self.graph.operands(node)[0], self.graph.result(node)
        strides = node.attributes["stride"]
        if min(*strides, *window) < 1:
            raise node.refusal("its strides, dilations and window must be at least 1")
        if window[0] * window[1] * channels > MAX_TENSOR_BYTES:
            raise node.refusal(f"its window is too large, at {window[0]}×{window[1]}")
        sizes, before = [], []
        for size, extent, stride in zip(source.shape[1:3], window, strides, strict=True):
            span = size if node.attributes["padding"] == "SAME" else size - extent + 1
            sizes.append(-(-span // stride))
            before.append(max((sizes[-1] - 1) * stride + extent - size, 0) // 2)
        require_shape(node, target, (source.shape[0], *sizes, channels))
        return before[0], before[1]


def require_shape(node: Node, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise node.refusal(f"{tensor.name!r} has shape {list(tensor.shape)}, not {list(shape)}")


def require_rank(node: Node, tensor: Tensor, rank: int) -> None:
    if len(tensor.shape) != rank:
        raise node.refusal(f"{tensor.name!r} has {len(tensor.shape)} dimensions, not {rank}")
