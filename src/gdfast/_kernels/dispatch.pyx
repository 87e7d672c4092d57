"""Probe the CPU from baseline code, then load the fastest kernels that it can run."""
import os
from importlib import import_module

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport uint32_t

from gdfast._kernels.table cimport Kernels


cdef struct Registers:
    uint32_t a, b, c, d


cdef extern from *:
    """
    #ifdef GDFAST_X86_LEVELS  /* __builtin_cpu_supports needs a library that clang-cl omits. */
      #define cpuid(leaf, r) __asm__("cpuid" : "=a"((r)->a), "=b"((r)->b), "=c"((r)->c), \
                                     "=d"((r)->d) : "a"(leaf), "c"(0))
      #define xgetbv(r) __asm__ volatile("xgetbv" : "=a"((r)->a), "=d"((r)->d) : "c"(0))
    #else
      #define cpuid(leaf, r) ((r)->a = 0)
      #define xgetbv(r)
    #endif
    """
    void cpuid(uint32_t leaf, Registers* answer)
    void xgetbv(Registers* answer)

cdef enum:
    # Leaf 1, ECX: FMA, MOVBE, OSXSAVE (without which xgetbv traps), AVX and F16C.
    V3_BASIC = 1 << 12 | 1 << 22 | 1 << 27 | 1 << 28 | 1 << 29
    V3_EXTENDED = 1 << 3 | 1 << 5 | 1 << 8  # leaf 7, EBX: BMI1, AVX2 and BMI2
    V3_SAVED = 0x06  # the registers that the OS must save: XMM and YMM,
    V4_SAVED = 0xe0  # then the masks and ZMM
# Leaf 7, EBX: AVX-512 F, DQ, CD, BW and VL.
cdef uint32_t V4_EXTENDED = 1 << 16 | 1 << 17 | 1 << 28 | 1 << 30 | 1U << 31


cdef int count_levels() noexcept:
    """How many of the levels both the CPU and the operating system support."""
    cdef Registers basic, extended, saved
    cpuid(0, &basic)
    if basic.a < 7:  # the last leaf
        return 1
    cpuid(1, &basic)
    cpuid(7, &extended)
    if ~basic.c & V3_BASIC or ~extended.b & V3_EXTENDED:
        return 1
    xgetbv(&saved)
    if ~saved.a & V3_SAVED:
        return 1
    return 2 if ~extended.b & V4_EXTENDED or ~saved.a & V4_SAVED else 3


LEVELS = ("baseline", "x86-64-v3", "x86-64-v4")
supported_levels = LEVELS[:count_levels()]
level = os.environ.get("GDFAST_CPU_LEVEL") or supported_levels[len(supported_levels) - 1]
if level not in supported_levels:
    raise ImportError(
        f"GDFAST_CPU_LEVEL is {level!r}, which this CPU and build cannot run. "
        f"Unset it, or choose from {', '.join(supported_levels)}."
    )

cdef object build = import_module(f"gdfast._kernels.{level.replace('-', '_')}")
kernels = <const Kernels*>PyCapsule_GetPointer(build.table, b"gdfast.kernels")
lanes, LOSS_KINDS = kernels.lanes, build.LOSS_KINDS
