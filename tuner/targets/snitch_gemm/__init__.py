"""The Snitch cluster, through snitch_cluster's hand-written GEMM kernel."""
