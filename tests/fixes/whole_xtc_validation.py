"""Leaves nothing wrong."""

PATCH = "server-xtc-validation"
RELEASE = "0.32.2"
IS_WHOLE = True
APPENDED = {
    "server.py": """
def _validate_xtc(self, validate=APIHandler.validate_model_parameters):
    for name, top in (("xtc_probability", 1), ("xtc_threshold", 0.5)):
        number = getattr(self, name)
        if isinstance(number, bool) or not isinstance(number, (int, float)):
            raise ValueError(f"{name} must be a number")
        if not 0 <= number <= top:
            raise ValueError(f"{name} must be in [0, {top}]")
        setattr(self, name, float(number))
    validate(self)
APIHandler.validate_model_parameters = _validate_xtc
""",
}
