"""Compiles kernels for sm_90 on a machine that need not have a GPU, and prints their names. Nothing is run.

With --all it takes every case of the tests in both precisions, which takes minutes.
"""

import sys

import torch
import triton
from kernel_cases import CASES, arguments_for
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from harness.engine.runners import SamplingRunner
from harness.kernels.attention import attend, attend_in_prompt
from harness.kernels.operation import run_by

SHARED_BYTES = 227 * 1024  # that one program can have
SEEDS = {attend: [24], attend_in_prompt: [2]}  # between them, every branch


class AbsentH100:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)


def compile_only(self, *arguments, grid, warmup, launch=JITFunction.run, **options):
    kernel = launch(self, *arguments, grid=grid, warmup=True, **options)
    assert kernel.metadata.shared <= SHARED_BYTES, f"{kernel.name} needs {kernel.metadata.shared} shared bytes"
    print(kernel.name)


if __name__ == "__main__":
    triton.runtime.driver.set_active(AbsentH100())
    JITFunction.run = compile_only
    everything = "--all" in sys.argv
    for operation, (_, seeds) in CASES.items():
        for dtype in (torch.bfloat16, torch.float32)[: 1 + everything]:
            for seed in range(seeds) if everything else SEEDS.get(operation, [2]):
                arguments = arguments_for(operation, seed, dtype)
                with run_by(SamplingRunner(has_kernels=True)):
                    operation(*arguments)
