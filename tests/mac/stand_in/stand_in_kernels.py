"""`mx.fast.metal_kernel` on the CPU: a kernel's own source, built with g++ and run at once."""

import ctypes
import functools
import hashlib
import math
import re
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import mlx.core as mx
import numpy as np
from packaging.version import Version

RUNTIME = Path(__file__).with_name("metal_runtime.hpp").read_text()
LIBRARIES = Path(__file__).parents[3] / ".nox" / "rehearsal" / "kernels"
C_TYPES = {"float32": "float", "float16": "half", "bfloat16": "bfloat", "bool": "bool"}
# MLX declares an input with fewer elements `constant`, and a larger one `device`.
SMALLEST_DEVICE_INPUT = 8


@dataclass
class Kernel:
    name: str
    input_names: list
    output_names: list
    source: str
    header: str
    _signatures: dict = field(default_factory=dict)

    def run(
        self,
        *,
        inputs,
        output_shapes,
        output_dtypes,
        grid,
        threadgroup,
        template=(),
        init_value=None,
        verbose=False,
    ):
        if not 0 < math.prod(threadgroup) <= 1024:
            raise ValueError(f"[metal_kernel] A threadgroup has 1 to 1024 threads: {threadgroup}")
        inputs = dict(zip(self.input_names, map(mx.array, inputs), strict=True))
        constants = [constant(name, value) for name, value in template or ()]
        self._refuse_a_collision(tuple(constants), inputs)

        arguments = Arguments()
        for name, array in inputs.items():
            arguments.add_input(name, array)
            if array.ndim and re.search(rf"\b{name}_(shape|strides|ndim)\b", self.source):
                arguments.add_layout(name, array.shape)
        outputs = [
            (arguments.add_output(name, shape, dtype, init_value), shape, dtype)
            for name, shape, dtype in zip(
                self.output_names, output_shapes, output_dtypes, strict=True
            )
        ]

        launch = built(self.name, self._code([*constants, *arguments.declarations]))
        launch(arguments.addresses(), (ctypes.c_uint * 3)(*grid), (ctypes.c_uint * 3)(*threadgroup))
        return [mx.array(buffer).view(dtype).reshape(shape) for buffer, shape, dtype in outputs]

    def _code(self, declarations):
        # One threadgroup runs at a time, so the memory that its threads share can be static.
        source = re.sub(r"\bthreadgroup(?=\s+\w+\s+\w+\s*[\[;])", "static", self.source)
        body = ["static void rt::body() {", *declarations, "{", source, "}", "}"]
        return "\n".join([RUNTIME, self.header, *body])

    def _refuse_a_collision(self, constants, inputs):
        """Before mlx 0.32, a second signature frees the first one's code, even while that runs."""
        if Version(mx.__version__) >= Version("0.32"):
            return
        # A mask's size follows from the request alone, so no choice of model can avoid that.
        signature = {
            name: (str(array.dtype), array.size < SMALLEST_DEVICE_INPUT)
            for name, array in inputs.items()
            if name != "mask"
        }
        first = self._signatures.setdefault(constants, signature)
        if changed := [name for name in signature if signature[name] != first[name]]:
            raise RuntimeError(f"{self.name} collides with itself in MLX's cache, over {changed}")


class Arguments:
    """A call's buffers, and the C++ that names them."""

    def __init__(self):
        self.buffers, self.declarations = [], []

    def add_input(self, name, array):
        pointer = self._pointer_to(bytes_of(array), f"const {c_type(array.dtype)}")
        is_scalar = array.ndim == 0
        self.declarations.append(f"auto {name} = {'*' if is_scalar else ''}{pointer};")

    def add_layout(self, name, shape):
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        self.declarations += [
            f"auto {name}_shape = {self._pointer_to(np.int32(shape), 'const int')};",
            f"auto {name}_strides = {self._pointer_to(np.int64(strides), 'const int64_t')};",
            f"const int {name}_ndim = {len(shape)};",
        ]

    def add_output(self, name, shape, dtype, init_value):
        buffer = bytes_of(mx.full(shape, init_value or 0, dtype))
        if init_value is None:
            buffer[:] = 0xFF  # NaN in every float type: Metal does not clear an output.
        self.declarations.append(f"auto {name} = {self._pointer_to(buffer, c_type(dtype))};")
        return buffer

    def addresses(self):
        return (ctypes.c_void_p * len(self.buffers))(*(each.ctypes.data for each in self.buffers))

    def _pointer_to(self, buffer, element):
        self.buffers.append(buffer)
        return f"(({element}*)rt::args[{len(self.buffers) - 1}])"


def constant(name, value):
    if isinstance(value, mx.Dtype):
        return f"using {name} = {c_type(value)};"
    return f"constexpr {type(value).__name__} {name} = {int(value)};"


def c_type(dtype):
    name = str(dtype).rpartition(".")[2]
    return C_TYPES.get(name, f"{name}_t")


def bytes_of(array):
    return np.array(mx.contiguous(array).reshape(-1).view(mx.uint8))


@functools.cache
def built(name, code):
    """The kernel's entry point."""
    library = LIBRARIES / f"{name}-{hashlib.sha256(code.encode()).hexdigest()[:16]}.so"
    if not library.exists():
        LIBRARIES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=LIBRARIES) as scratch:
            draft = Path(scratch, "draft.so")
            options = ["-std=c++17", "-O1", "-shared", "-fPIC", "-fsingle-precision-constant"]
            command = ["g++", *options, "-xc++", "-", "-o", draft]
            done = subprocess.run(command, input=code, capture_output=True, text=True)
            if done.returncode:
                why, *_ = re.findall("error: (.*)", done.stderr) or [done.stderr]
                raise RuntimeError(f"the Metal kernel {name} does not build: {why}")
            draft.replace(library)
    return ctypes.PyDLL(library).launch  # PyDLL holds the GIL, which guards the fibers.
