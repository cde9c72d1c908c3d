"""Folds an ADD into the layer that makes its newer operand."""

import dataclasses
from collections import Counter, defaultdict

from tpugen.compiler.layers import Layer, Network, Residual, Storage


def fuse_residuals(network: Network) -> Network:
    readers = Counter(network.outputs.values())
    for layer in network.layers:
        readers.update(image.storage for image in layer.images if image is not layer.target)

    layers: list[Layer] = []
    makers: dict[Storage, list[int]] = defaultdict(list)
    for layer in network.layers:
        if layer.is_copy and layer.residual and readers[layer.source.storage] == 1:
            own, other = makers[layer.source.storage], makers[layer.residual.image.storage]
            in_order = own and max(other, default=-1) < own[0]
            if in_order and not any(layers[number].residual for number in own):
                for number in own:
                    layers[number] = _adding(layers[number], layer, layer.residual)
                makers[layer.target.storage] = own
                continue
        makers[layer.target.storage].append(len(layers))
        layers.append(layer)
    return dataclasses.replace(network, layers=layers)


def _adding(maker: Layer, add: Layer, residual: Residual) -> Layer:
    """All three tensors have the same elements in the same order, so the maker's view suits."""
    image = maker.target.within(residual.image.storage)
    return dataclasses.replace(
        maker,
        target=maker.target.within(add.target.storage),
        residual=dataclasses.replace(residual, image=image),
    )
