"""A top_k that equals the vocabulary size, at temperature 1, still ends generation."""

PATCH = "server-bad-requests"
RELEASE = "0.32.2"
IS_WHOLE = False
APPENDED = {
    "server.py": """
class _Invalid(ValueError):
    pass

def _need(is_right, field):
    if not is_right:
        raise _Invalid(f"invalid {field}")

def _validate_more(self, validate=APIHandler.validate_model_parameters):
    for name, value in self.body.items():
        if name in ("temperature", "top_p", "min_p") or name.endswith("_penalty"):
            _need(isinstance(value, (int, float)) and abs(value) <= 1e30, name)
        elif name.endswith("_context_size"):
            _need(isinstance(value, int) and value < 2**31, name)
    try:
        validate(self)
    except (TypeError, OverflowError):
        _need(False, "logit_bias")
    _need(self.temperature == 0 or self.temperature >= 1e-30, "temperature")
    _need(self.seed is None or 0 <= self.seed < 2**64, "seed")
    _need(all(bias <= 1e30 for bias in (self.logit_bias or dict()).values()), "logit_bias")
    stops = self.body.get("stop") or []
    stops = stops if isinstance(stops, list) else [stops]
    _need(all(isinstance(each, str) for each in stops), "stop")
    _need(not any(0xD800 <= ord(c) <= 0xDFFF for c in "".join(stops)), "stop")
    self.body["stop"] = [each for each in stops if each]
    if self.stream and self.stream_options is not None:
        _need(isinstance(self.stream_options, dict), "stream_options")
        self.stream_options.setdefault("include_usage", False)
    if "chat" in self.path:
        messages = self.body.get("messages")
        _need(isinstance(messages, list) and messages, "messages")
        for message in messages:
            _need(isinstance(message, dict) and "role" in message, "messages")
            if isinstance(message.get("content"), list):
                _need(all(isinstance(part, dict) for part in message["content"]), "messages")
APIHandler.validate_model_parameters = _validate_more

def _tokenize_checked(self, tokenizer, request, args, tokenize=ResponseGenerator._tokenize):
    field = "messages" if request.request_type == "chat" else "prompt"
    _need(isinstance(request.prompt, str), field)
    try:
        result = tokenize(self, tokenizer, request, args)
    except Exception as error:
        raise _Invalid(f"invalid {field}: {error}") from error
    _need(result[0], field)
    settings = getattr(self.model_provider.model, "args", None)
    size = getattr(settings, "vocab_size", None) or len(tokenizer._tokenizer)
    _need(not args.sampling.temperature or args.sampling.top_k <= size, "top_k")
    _need(all(0 <= token <= size for token in args.logits.logit_bias or ()), "logit_bias")
    return result
ResponseGenerator._tokenize = _tokenize_checked

def _load_or_blame(self, *paths, load=ModelProvider.load):
    try:
        return load(self, *paths)
    except Exception as error:
        raise ValueError(f"cannot load model, adapters or draft_model: {error}") from error
ModelProvider.load = _load_or_blame
""",
}
REPLACED = {
    "server.py": [
        ("except json.JSONDecodeError as e:", "except ValueError as e:"),
        ("{raw_body.decode()}", "{raw_body!r}"),
        (
            "self._set_completion_headers(404)\n"
            "            self.end_headers()\n"
            "            self.wfile.write(json",
            "self._set_completion_headers(400 if isinstance(e, _Invalid) else 404)\n"
            "            self.end_headers()\n"
            "            self.wfile.write(json",
        ),
    ],
}
