"""Probe the CPU from baseline code, then load the fastest kernels that it can run."""
import os
from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer

from gdfast._kernels.table cimport Kernels

cdef extern from *:
    """
    #ifdef GDFAST_X86_LEVELS  /* The builtin also asks whether the OS saves the registers. */
      #define HAS(feature) __builtin_cpu_supports(feature)
      #define HAS_V3 (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))
      #define HAS_V4 (HAS_V3 && HAS("avx512f") && HAS("avx512vl") && HAS("avx512dq") \
                      && HAS("avx512bw") && HAS("avx512cd"))
    #else
      #define HAS_V3 0
      #define HAS_V4 0
    #endif
    """
    bint HAS_V3
    bint HAS_V4

LEVELS = ("baseline", "x86-64-v3", "x86-64-v4")
supported_levels = LEVELS[:3 if HAS_V4 else 2 if HAS_V3 else 1]
level = os.environ.get("GDFAST_CPU_LEVEL") or supported_levels[len(supported_levels) - 1]
if level not in supported_levels:
    raise ImportError(
        f"GDFAST_CPU_LEVEL is {level!r}, which this CPU and build cannot run. "
        f"Unset it, or choose from {', '.join(supported_levels)}."
    )

kernels = <const Kernels*>PyCapsule_GetPointer(
    import_module(f"gdfast._kernels.{level.replace('-', '_')}").table, b"gdfast.kernels")
lanes = kernels.lanes
