"""Stored dumps. Those named `.v1.ir` are tensor-stage dumps, which every later release must read: never edit one."""

from pathlib import Path

DUMPS = {
    path.name.split(".")[0]: path.read_text(encoding="utf-8")
    for path in sorted(Path(__file__).parent.glob("dumps/*.ir"))
}


def edited(name, old, new):
    assert old in DUMPS[name]
    return DUMPS[name].replace(old, new, 1)
