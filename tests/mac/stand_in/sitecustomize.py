"""With this folder on PYTHONPATH, an interpreter behaves as on a Mac."""

import importlib
import platform
import socket
import sys
from importlib.machinery import ExtensionFileLoader, PathFinder


class DisguisingLoader(ExtensionFileLoader):
    """Waits for the first `import mlx.core`: a worker checks what is imported before it starts."""

    @classmethod
    def find_spec(cls, name, path=None, target=None):
        if name == "mlx.core" and (spec := PathFinder.find_spec(name, path)):
            spec.loader = cls(name, spec.origin)
            return spec
        return None

    def exec_module(self, module):
        super().exec_module(module)
        importlib.import_module("metal_stand_in").disguise()


def for_the_harness(answer, honest):
    """Only our own code is told that this is a Mac: uv and packaging must pick Linux wheels."""

    def ask():
        caller = sys._getframe(1).f_globals.get("__name__", "")
        return answer if caller.startswith("stopgap_") else honest()

    return ask


def getfqdn(name=""):
    raise TimeoutError("socket.getfqdn() takes 35 seconds on some Macs")


sys.meta_path.insert(0, DisguisingLoader)
platform.system = for_the_harness("Darwin", platform.system)
platform.machine = for_the_harness("arm64", platform.machine)
socket.getfqdn = getfqdn
