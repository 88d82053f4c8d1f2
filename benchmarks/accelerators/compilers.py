"""The TPU and GPU compilers, run with no device, and what their programs tell.

This uses JAX's private interfaces, so `tpu.txt` and `gpu.txt` pin its version.
"""

import re
import time

from jax._src import compiler, xla_bridge
from jax._src.interpreters import mlir
from jax._src.lib import xla_client
from jax._src.lib.mlir import ir
from jax.experimental import topologies

# An H100 SXM, by NVIDIA's data sheet and CUDA's limits for compute capability 9.0.
_H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3350000000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98
  device_memory_size: 85000000000 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 minor: 0 }
}
platform_name: "CUDA"
dnn_version_info { major: 9 }
device_description_str: "H100"
"""

# Instructions of a GPU program that launch nothing.
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%\S+ = .*? ([a-z][\w-]*)\(", re.MULTILINE)
_PRODUCT = re.compile(r"^.*(?: dot\(| convolution\(|cublas\S*(?:gemm|matmul)).*$", re.MULTILINE)


def tpu_v5e():
    return topologies.get_topology_desc("v5e:2x2", "tpu").devices[0]


def h100():
    xla_bridge._discover_and_register_pjrt_plugins()
    topology = xla_bridge._topology_factories["cuda"]("", target_config=_H100, topology="1x1x1")
    return topology._make_compile_only_devices()[0]


def compile_for(device, text, loaded=False):
    """The executable of a StableHLO module, and the CPU seconds that compiling took."""
    client = device.client
    compile_module = client.compile_and_load if loaded else client.compile
    with mlir.make_ir_context():
        module, start = ir.Module.parse(text), time.process_time()
        devices = xla_client.DeviceList((device,))
        executable = compile_module(module, devices, compiler.get_compile_options(1, 1))
    return executable, time.process_time() - start


def figures(optimised):
    """From the text of an optimised program. A loop's body counts once, so loops are told too."""
    entry = optimised[optimised.index("\nENTRY ") :].split("\n}")[0]
    return {
        "cycles": sum(map(int, re.findall(r'"estimated_cycles":"(\d+)"', optimised))),
        "kernels": sum(op not in _FREE for op in _INSTRUCTION.findall(entry)),
        "loops": _INSTRUCTION.findall(optimised).count("while"),
        "rounded products": sum("highest" not in x.lower() for x in _PRODUCT.findall(optimised)),
    }


def estimate(device, program):
    """The compiler's figures for a program, and its optimised text."""
    executable, seconds = compile_for(device, program.text)
    optimised = executable.hlo_modules()[0].to_string()
    memory = executable.get_compiled_memory_stats().temp_size_in_bytes
    return {**figures(optimised), "memory": memory, "compile": seconds}, optimised
