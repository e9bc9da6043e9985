"""After a failure, finds out whether the server can still generate, by having it try.

Waiting for a client's success would not do: a load balancer sends nothing to a server that is down.
"""

import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

_PATIENCE = 2  # Seconds. The trial may have to wait behind other requests.


class Health:
    def __init__(self, request: Any, arguments: Any, usual_models: Sequence[Any]) -> None:
        """The failed request's model is tried first, as it is loaded. It alone may be broken."""
        self._request = replace(request, request_type="text", prompt="Hi", messages=[], tools=None)
        penalties = {name: 0.0 for name in vars(arguments.logits) if name.endswith("_penalty")}
        self._arguments = replace(
            arguments,
            sampling=replace(arguments.sampling, temperature=0),
            logits=replace(arguments.logits, logit_bias=None, **penalties),
            stop_words=[],
            max_tokens=2,
            num_draft_tokens=1,
            top_logprobs=0,
            seed=None,
        )
        others = [each for each in usual_models if each != arguments.model]
        self._models = [arguments.model, *others]
        self._usual_models = usual_models or self._models  # No probe: only /health shows it.
        self.has_passed = self._has_failed = False
        self._trial = threading.Thread()
        self._lock = threading.Lock()

    def check(self, generator: Any) -> bool:  # No probe: /health waits for a thread that generates.
        """While a trial is under way, the last one's answer stands."""
        with self._lock:
            if not (self.has_passed or self._trial.is_alive()):
                self._trial = threading.Thread(target=self._try, args=[generator], daemon=True)
                self._trial.start()
        self._trial.join(_PATIENCE)
        return not self._has_failed

    def _try(self, generator: Any) -> None:  # No probe: /health waits for a thread that generates.
        self.has_passed = any(self._replies(generator, each) for each in self._models)
        self._has_failed, self._models = not self.has_passed, [*self._usual_models]

    # No probe: /health waits for a thread that generates.
    def _replies(self, generator: Any, model: Any) -> bool:
        try:
            _, responses = generator.generate(self._request, replace(self._arguments, model=model))
            deque(responses, maxlen=0)
        except Exception:
            return False
        return True
