"""Folds an ADD into the layer that makes its newer operand."""

import dataclasses
from collections import Counter

from tpugen.compiler.layers import Layer, Network, Residual


def fuse_residuals(network: Network) -> Network:
    readers = Counter(network.outputs.values())
    for layer in network.layers:
        readers.update(image.storage for image in layer.images if image is not layer.target)

    layers: list[Layer] = []
    for layer in network.layers:
        if layer.is_copy and layer.residual and readers[layer.source.storage] == 1:
            makers = [n for n, e in enumerate(layers) if e.target.storage is layer.source.storage]
            if makers and _can_add(layers, makers, layer.residual):
                for number in makers:
                    layers[number] = _adding(layers[number], layer, layer.residual)
                continue
        layers.append(layer)
    return dataclasses.replace(network, layers=layers)


def _can_add(layers: list[Layer], makers: list[int], residual: Residual) -> bool:
    made_later = any(e.target.storage is residual.image.storage for e in layers[makers[0] :])
    return not made_later and not any(layers[number].residual for number in makers)


def _adding(maker: Layer, add: Layer, residual: Residual) -> Layer:
    """All three tensors have the same elements in the same order, so the maker's view suits."""
    image = maker.target.within(residual.image.storage)
    return dataclasses.replace(
        maker,
        target=maker.target.within(add.target.storage),
        residual=dataclasses.replace(residual, image=image),
    )
