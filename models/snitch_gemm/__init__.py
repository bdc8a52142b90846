"""Tiles and cost models for snitch_cluster's hand-written GEMM, on the cluster of `snitch`."""
