"""A seeded request that waits for a batch in which a step raises is never answered."""

PATCH = "server-failed-step"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
from dataclasses import replace

def _run_and_restart(self):
    while not self._stop:
        self._in_batch = None
        try:
            return self._generate()
        except Exception as error:
            logging.exception("generation failed")
            if not self._in_batch or self._is_distributed:
                self._generation_failed = True
                return
            for result in self._in_batch.values():
                result["rqueue"].put(error)
ResponseGenerator._run_generate = _run_and_restart
ResponseGenerator._trial = None

def _generate_noting_failure(self, request, args, generate=ResponseGenerator.generate, **options):
    def noted(responses):
        try:
            yield from responses
        except ConnectionError:
            raise
        except Exception:
            greeting = CompletionRequest("text", "Hello", [], None, None)
            self._trial = greeting, replace(args, max_tokens=2)
            raise
        self._trial = None
    ctx, responses = generate(self, request, args, **options)
    return ctx, noted(responses)
ResponseGenerator.generate = _generate_noting_failure

def _passes_trial(self):
    try:
        if trial := self._trial:
            list(self.generate(*trial)[1])
    except Exception:
        return False
    return self.generation_available()
ResponseGenerator.is_healthy = property(_passes_trial)

def _complete_or_report(self, request, stops, complete=APIHandler.handle_completion):
    try:
        complete(self, request, stops)
    except ConnectionError:
        raise
    except Exception as error:
        body = json.dumps({"error": {"message": str(error)}}).encode()
        if self.stream:
            self.wfile.write(b"data: " + body + bytes([10, 10]))
            return
        self._headers_buffer = []
        self._set_completion_headers(500)
        self.end_headers()
        self.wfile.write(body)
APIHandler.handle_completion = _complete_or_report
""",
}
REPLACED = {
    "server.py": [
        (
            "                    batch_results = {}\n",
            "                    batch_results = self._in_batch = {}\n",
        )
    ],
}
