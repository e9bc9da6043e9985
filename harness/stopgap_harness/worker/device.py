"""Puts MLX on the device that the run asks for, and evens out what differs between machines."""

import os
import socket
from typing import Any


def use_device(device: str) -> dict[str, object]:
    """Return its facts. Call before `import mlx_lm`, which binds its stream to the device."""
    import mlx.core as mx

    if device == "cpu":
        # On a Mac this stays true on the CPU. mlx-lm up to 0.31.3 then looks for the GPU's memory
        # limit among the CPU's facts, and ends in a KeyError.
        mx.metal.is_available = lambda: False
    elif not (mx.metal.is_available() and mx.is_available(mx.gpu)):
        raise RuntimeError("MLX finds no Metal device")
    mx.set_default_device(mx.gpu if device == "metal" else mx.cpu)
    # Before mlx 0.32, the answers above say only how MLX was built. So make the device work.
    mx.eval(mx.arange(2) + 1)
    # Older releases of mlx have no device_info.
    info = mx.device_info() if hasattr(mx, "device_info") else {}
    working_set = info.get("max_recommended_working_set_size")
    return {
        "device_name": info.get("device_name"),
        "working_set_mb": working_set and round(working_set / 1e6),
    }


def memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def answer_as_a_mac(mx: Any) -> None:
    """A server asks for the GPU and its memory as it starts. On the CPU, it gets these answers."""
    memory = memory_bytes()
    facts = {
        "device_name": "cpu",
        "architecture": "cpu",
        "memory_size": memory,
        "max_recommended_working_set_size": memory * 3 // 4,
        "max_buffer_length": memory // 2,
        "resource_limit": 499_000,
    }
    mx.device_info = mx.metal.device_info = lambda *_, **__: dict(facts)
    mx.gpu = mx.cpu


def skip_the_name_lookup() -> None:
    """http.server looks up its own name, which no client needs. On some Macs that takes 35 s."""
    socket.getfqdn = lambda name="": name
