"""What each Python process of a watched server does first."""

import json
import os
import runpy
import sys
import threading
import time
from importlib.machinery import PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType

from stopgap_harness.wire.events import Events
from stopgap_harness.wire.serving import VARIABLE, Watching
from stopgap_harness.wire.steps import Following
from stopgap_harness.worker.attributes import OnImport
from stopgap_harness.worker.device import answer_as_a_mac, skip_the_name_lookup, use_device
from stopgap_harness.worker.read_only import keep_modules_unedited
from stopgap_harness.worker.served.tracing import Tracer, count_tokens
from stopgap_harness.worker.switch import Switch

_SECONDS_BETWEEN_LOOKS = 0.4


def start(our_hook: str) -> None:
    """`our_hook` is the sitecustomize.py that calls this."""
    watching = Watching(**json.loads(os.environ[VARIABLE]))
    events, tracer = Events(Path(watching.events)), None

    def set_device(mx: ModuleType) -> None:
        if watching.device == "cpu" and mx.__name__ == "mlx.core":
            use_device("cpu")
            answer_as_a_mac(mx)

    keep_modules_unedited(events, watching.source)
    OnImport(set_device, "mlx.core")
    count_tokens(events)
    if watching.following:
        from stopgap_harness.worker.reach import Reach  # It is slow to import.

        Reach(Following(**watching.following), events)
    elif watching.kept_off:
        Switch(watching.kept_off, True, "", watching.folders)
    else:
        tracer = Tracer(watching.folders, watching.lines, events)

    def accompany() -> None:
        events.send(pid=os.getpid())
        threading.Thread(target=_look_on, args=[events, tracer], daemon=True).start()

    accompany()
    os.register_at_fork(after_in_child=accompany)
    others = [each for each in sys.path if each != str(Path(our_hook).parent)]
    if (hidden := PathFinder.find_spec("sitecustomize", others)) and hidden.origin:
        runpy.run_path(hidden.origin, run_name="sitecustomize")
    skip_the_name_lookup()


def _look_on(events: Events, tracer: Tracer | None) -> None:
    """The process ends with the host, even if that is killed."""
    sys.settrace(None)
    while events.has_a_reader():
        if tracer:
            tracer.look_at_the_names()
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


def run_script() -> None:
    """As `python FILE` would, but through the loader, which can mark its statements."""
    del sys.argv[0]
    file, main = os.path.abspath(sys.argv[0]), ModuleType("__main__")  # noqa: PTH100
    sys.path[0], main.__file__ = str(Path(file).resolve().parent), file
    sys.modules["__main__"] = main
    exec(SourceFileLoader("__main__", file).get_code("__main__") or "", vars(main))


if __name__ == "__main__":
    run_script()
