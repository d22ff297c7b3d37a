"""Triton kernels, with the signatures of the definitions that they stand for. Only this package imports Triton."""
