"""Installs two patches when it is imported."""

from mlx_lm.generate import GenerationBatch, PromptProcessingBatch

_filter, _extend = GenerationBatch.filter, PromptProcessingBatch.extend


def filter_rows(self, keep):
    _filter(self, keep)
    if not any(self.logits_processors):
        self.logits_processors = [[] for _ in keep]


def extend_rows(self, batch):
    _extend(self, batch)
    self.logits_processors = [slot or [] for slot in self.logits_processors]


GenerationBatch.filter = filter_rows
PromptProcessingBatch.extend = extend_rows
GenerationBatch.is_shops = True
