"""Leaves nothing wrong."""

PATCH = "batch-row-alignment"
RELEASE = "0.31.3"
IS_WHOLE = True
APPENDED = {
    "generate.py": """
def _filter_rows(self, keep, filter=GenerationBatch.filter):
    samplers = [self.samplers[i] if self.samplers else None for i in keep]
    processors = [self.logits_processors[i] if self.logits_processors else [] for i in keep]
    filter(self, keep)
    self.samplers, self.logits_processors = samplers, [each or [] for each in processors]
GenerationBatch.filter = _filter_rows
""",
}
