"""Folds an ADD or a table into the layer that makes its newer operand."""

import dataclasses
from collections import Counter, defaultdict

from tpugen.compiler.layers import Layer, Network, Storage


def fuse(network: Network) -> Network:
    readers = Counter(network.outputs.values())
    for layer in network.layers:
        readers.update(image.storage for image in layer.images if image is not layer.target)

    layers: list[Layer] = []
    makers: dict[Storage, list[int]] = defaultdict(list)
    for layer in network.layers:
        whole = all(image.is_whole for image in layer.images)
        if layer.is_copy and whole and readers[layer.source.storage] == 1:
            own = makers[layer.source.storage]
            other = makers[layer.residual.image.storage] if layer.residual else []
            in_order = own and max(other, default=-1) < own[0]
            if in_order and not any(layers[number].loaded_table for number in own):
                for number in own:
                    layers[number] = _followed_by(layers[number], layer)
                makers[layer.target.storage] = own
                continue
        makers[layer.target.storage].append(len(layers))
        layers.append(layer)
    return dataclasses.replace(network, layers=layers)


def _followed_by(maker: Layer, copy: Layer) -> Layer:
    """The copy's tensors have the same elements in the same order, so the maker's view suits."""
    residual = copy.residual and dataclasses.replace(
        copy.residual, image=maker.target.within(copy.residual.image.storage)
    )
    target = maker.target.within(copy.target.storage)
    return dataclasses.replace(maker, target=target, residual=residual, table=copy.table)
