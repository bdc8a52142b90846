"""The multiplying inner loops of generated kernels, judged without running them."""
