"""The layers that kernels compute, their legal schemes and their cost model."""
