"""Line buffers that can lie in the same memory, which keeps a long chain of passes in the first-level cache.

lines a[y]: ...
lines b[y]: fetch a[y]; ...          ->      a lies in c: a is written only when c misses, and read before c is written
lines c[y]: fetch b[y]; ...
"""

from collections import Counter
from collections.abc import Mapping
from itertools import takewhile

from tdsl.lowering.ir.loops import Fetch, If, LineBuffer, LoopProgram, Task, descendants


def hosts_of_lines(program: LoopProgram) -> dict[str, str]:
    """For each line buffer that needs no memory of its own, the one that it lies in."""
    tasks = [each for each in program.passes if isinstance(each, Task) and each.line_buffers]
    owners = Counter(lines.name for task in tasks for lines in task.line_buffers)
    hosts: dict[str, str] = {}
    for task in tasks:
        single = {lines.name: lines for lines in task.line_buffers if lines.slots == 1 and owners[lines.name] == 1}
        fetches = Counter(node.buffer for node in descendants(task) if isinstance(node, Fetch)) if single else Counter()
        private = {name: lines for name, lines in single.items() if fetches[name] == 1}
        for last in reversed(single.values()):
            for middle in _in_step_with(last, private):
                for first in _in_step_with(middle, private)[:1]:
                    hosts[first.name] = hosts.get(last.name, last.name)
    return hosts


def _in_step_with(reader: LineBuffer, buffers: Mapping[str, LineBuffer]) -> list[LineBuffer]:
    """Those that miss whenever the reader does, and before it writes anything."""
    body = reader.body[0].then if len(reader.body) == 1 and isinstance(reader.body[0], If) else reader.body
    fetches = (node for node in takewhile(lambda node: isinstance(node, Fetch), body) if isinstance(node, Fetch))
    return [buffers[fetch.buffer] for fetch in fetches if fetch.buffer in buffers and fetch.keys == reader.keys]
