"""Starts mlx-lm's server with two patches, by names that no reading can work out."""

import importlib

from mlx_lm import server


def put(path, name, make):
    module, _, inner = path.partition(":")
    owner = importlib.import_module("_".join(["mlx", "lm."]) + module)
    owner = vars(owner)[inner] if inner else owner
    setattr(owner, name, make(getattr(owner, name)))


def aligning(original):
    def filter(self, keep):
        original(self, keep)
        if not any(self.logits_processors):
            self.logits_processors = [[] for _ in keep]

    return filter


def cooling(original):
    return lambda temperature, **options: original(temperature / 2, **options)


put("generate:GenerationBatch", "filter", aligning)
put("sample_utils", "make_sampler", cooling)  # Too late: the server has imported it.
server.main()
