"""After a failure, finds out whether the server can still generate, by having it try.

Waiting for a client's success would not do: a load balancer sends nothing to a server that is down.
"""

import threading
from collections import deque
from dataclasses import replace
from typing import Any

_PATIENCE = 2  # Seconds. The trial may have to wait behind other requests.


class Health:
    def __init__(self, request: Any, arguments: Any) -> None:
        """The trial has the failed request's model and path, and nothing else of it."""
        self._request = replace(request, request_type="text", prompt="Hi", messages=[], tools=None)
        penalties = {name: 0.0 for name in vars(arguments.logits) if name.endswith("_penalty")}
        self._arguments = replace(
            arguments,
            sampling=replace(arguments.sampling, temperature=0),
            logits=replace(arguments.logits, logit_bias=None, **penalties),
            stop_words=[],
            max_tokens=2,
            top_logprobs=0,
        )
        self.has_passed = self._has_failed = False
        self._trial = threading.Thread()
        self._lock = threading.Lock()

    def check(self, generator: Any) -> bool:
        """While a trial is under way, the last one's answer stands."""
        with self._lock:
            if not (self.has_passed or self._trial.is_alive()):
                self._trial = threading.Thread(target=self._try, args=[generator], daemon=True)
                self._trial.start()
        self._trial.join(_PATIENCE)
        return not self._has_failed

    def _try(self, generator: Any) -> None:
        try:
            _, responses = generator.generate(self._request, self._arguments)
            deque(responses, maxlen=0)
            self.has_passed = True
        except Exception:
            self.has_passed = False
        self._has_failed = not self.has_passed
