"""What the passes need to know about a target. `backends/machines.py` lists the targets."""

from math import inf
from typing import NamedTuple

CACHE_LINE = 64
CACHED_BYTES = 1 << 19  # that the second-level cache can be counted on to keep
NEAR_BYTES = 1000  # rows that lie closer than this share their pages, and are fetched ahead as one run
BLOCK_BYTES = 16  # shuffles work within blocks of a register this long


class Machine(NamedTuple):
    name: str
    vector_bytes: int  # 0 where vectorizing is left to the C compiler
    registers: int = 16
    table_cost: float = 40  # of a lookup in 256 bytes, in simple instructions on a vector of bytes
    narrowest_vector_bytes: int = 0  # if less: what a schedule may ask for, and is rounded up
    has_masks: bool = False  # then loading or storing part of a register costs no more than the whole
    byte_dots: tuple[tuple[str, str], ...] = ()  # the pairs of types whose products one instruction sums in fours
    has_short_dot: bool = False  # whether one sums products of s16 in twos
    has_float_extremes: bool = True  # whether its min and max of floats mind NaN and the sign of zero at little cost
    multiplies_by_lane: bool = False  # whether a factor may be one lane of a register, at no cost
    features: tuple[str, ...] = ()  # which of its optional instructions this CPU has
    is_gpu: bool = False
    max_work_group: int = 0
    local_bytes: int = 0
    max_tensors: int = 127  # that one launch can be given
    wave: int = 64  # work-items that a GPU runs in step
    joined_barriers: float = inf  # the most that its driver can take in one loop over a scan's steps
    compute_units: int = 16  # of a GPU. Each runs its own work-groups.


PORTABLE = Machine("c", 0, table_cost=16)
# The least that the devices of interest offer. The OpenCL back end fills in a real device's limits.
OPENCL = Machine("opencl", 16, registers=64, is_gpu=True, max_work_group=256, local_bytes=16384)
