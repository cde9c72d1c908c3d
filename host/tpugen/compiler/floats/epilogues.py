"""Lets the one map that reads a product take it a tile at a time, while the MXU makes the next."""

import dataclasses
from collections import defaultdict

import numpy as np

from tpugen.compiler.floats.kernels import Kernel, Map, NoView, Product, Storage


def fuse_epilogues(kernels: list[Kernel]) -> list[Kernel]:
    users: dict[Storage, set[int]] = defaultdict(set)
    for number, kernel in enumerate(kernels):
        for view in kernel.views:
            users[view.storage].add(number)
    fused: dict[int, Kernel] = dict(enumerate(kernels))
    for number, product in enumerate(kernels):
        if not isinstance(product, Product):
            continue
        if not (storage := product.target.storage).exposed and len(users[storage]) == 2:
            place = max(users[storage])
            if isinstance(reader := fused[place], Map) and (epilogue := _aligned(reader, product)):
                fused[place] = dataclasses.replace(product, name=reader.name, epilogue=epilogue)
                del fused[number]
    return list(fused.values())


def _aligned(reader: Map, product: Product) -> Map | None:
    """In the product's own shape, if it reads each sum once."""
    sums = [view for view in reader.source.views if view.storage is product.target.storage]
    order = np.argsort(np.negative(sums[0].strides), kind="stable")
    if reader.reduction or not all(v.through(lambda x: x.transpose(order)).is_whole for v in sums):
        return None

    def move(x: np.ndarray) -> np.ndarray:
        return x.transpose(order).reshape(product.target.array.shape)

    try:
        return Map(reader.name, reader.source.through(move), reader.target.through(move))
    except NoView:
        return None
