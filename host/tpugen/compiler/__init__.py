"""Compiles a model file to a graph, kernels, steps and an image. `pipeline` lists the passes."""
