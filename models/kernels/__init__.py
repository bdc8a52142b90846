"""What kernels compute, with a file for each family, and the form of their schemes."""
