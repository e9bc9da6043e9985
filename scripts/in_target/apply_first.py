"""A pytest plugin that applies the patches before any test is imported."""

import mlx_stopgap

mlx_stopgap.apply()
