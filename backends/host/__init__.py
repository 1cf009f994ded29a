"""All that depends on the operating system. `system.h` in the runtime is its counterpart in C."""

import sys

from tdsl.backends.host.system import System


def system_for(platform: str) -> System:
    """By a value of `sys.platform`."""
    if platform == "linux":
        from tdsl.backends.host.linux import Linux

        return Linux()
    if platform == "darwin":
        from tdsl.backends.host.macos import MacOS

        return MacOS()
    if platform == "win32":
        from tdsl.backends.host.windows import Windows

        return Windows()
    return System()


host = system_for(sys.platform)
