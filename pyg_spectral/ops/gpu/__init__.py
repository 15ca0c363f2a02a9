"""Triton kernels, loaded when a CUDA tensor first needs one.

Each launcher has the signature of its twin in ``ops.cpu``. No program reads what another program
of its launch writes, and none uses atomics, so results do not depend on scheduling.
"""
