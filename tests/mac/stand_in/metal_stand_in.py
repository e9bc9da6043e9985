"""Makes MLX claim Metal, while all arithmetic stays on its CPU back end.

mlx-lm then takes the branches that it takes on a Mac, and runs its own kernels' source. Metal's
rounding, memory, speed and built-in kernels are not imitated, and an operation that is given
`stream=mx.gpu` fails. What this shows is never a Metal result.
"""

import contextlib
import functools
import os
import threading

import mlx.core as mx

from stand_in_kernels import Kernel

# Reports know a rehearsal by the word "stand-in" in this name.
CHIP = {"device_name": "Apple stand-in"}
GPU_INFO = CHIP | {
    "architecture": "applegpu_g14g",
    "memory_size": 16 << 30,
    "max_recommended_working_set_size": 11 << 30,
    "max_buffer_length": 8 << 30,
    "resource_limit": 499000,
}
GPU = mx.Device(mx.gpu)
STREAM_MAKERS = (
    "default_stream",
    "new_stream",
    "new_thread_local_stream",
    "new_thread_unsafe_stream",
)

real = dict(vars(mx))
settings = {"device": GPU, "wired_limit": 0}
this_thread = threading.local()
# By id, each stream with the device that it pretends to be on. Holding it keeps its id its own.
streams = {}


def disguise():
    for name in real.keys() & STREAM_MAKERS:
        setattr(mx, name, functools.partial(make_stream, real[name]))
    mx.stream = stream
    mx.synchronize = lambda stream=None: real["synchronize"](None if is_device(stream) else stream)
    mx.default_device = device_of
    mx.set_default_device = lambda device: settings.update(device=device_of(device))
    mx.is_available = lambda device: True
    mx.device_count = lambda device_type: 1
    mx.device_info = device_info
    mx.set_wired_limit = mx.metal.set_wired_limit = set_wired_limit
    mx.metal.is_available = lambda: True  # As on a Mac, whatever the default device.
    mx.metal.device_info = lambda: device_info(GPU)
    mx.compile = compile_unless_a_layer
    mx.fast.metal_kernel = metal_kernel


def is_device(where):
    return isinstance(where, mx.Device | mx.DeviceType)


def device_of(where=None):
    """The pretended device of a stream or a device, or else the default one."""
    if where is None:
        return getattr(this_thread, "device", None) or settings["device"]
    if isinstance(where, mx.DeviceType):
        return mx.Device(where)
    if id(where) in streams:
        return streams[id(where)][1]
    return where if is_device(where) else where.device


def make_stream(maker, device):
    made = maker(mx.cpu)
    streams[id(made)] = made, device_of(device)
    return made


@contextlib.contextmanager
def stream(where):
    before, this_thread.device = getattr(this_thread, "device", None), device_of(where)
    try:
        with real["stream"](mx.cpu if is_device(where) else where):
            yield
    finally:
        this_thread.device = before


def device_info(d=None):
    if device_of(d) != GPU:
        return real["device_info"](mx.cpu) | CHIP
    if os.environ.get("MLX_STAND_IN_GPU") == "none":  # As in a virtual machine.
        raise RuntimeError("Failed to load device")
    return dict(GPU_INFO)


def set_wired_limit(limit):
    before, settings["wired_limit"] = settings["wired_limit"], limit
    return before


def compile_unless_a_layer(fun, *args, **options):
    """Our kernels run at once, which no trace allows. Samplers stay compiled, as on a Mac."""
    module = getattr(fun, "__module__", None) or ""
    if module.startswith(("mlx_lm.models.", "mlx.nn.")) and device_of() == GPU:
        return fun
    return real["compile"](fun, *args, **options)


def metal_kernel(name, input_names, output_names, source, header="", *_, **__):
    kernel = Kernel(name, input_names, output_names, source, header)

    def call(*, stream=None, **arguments):
        if device_of(stream) != GPU:
            raise ValueError("[metal_kernel] Only supports the GPU.")
        return kernel.run(**arguments)

    return call
