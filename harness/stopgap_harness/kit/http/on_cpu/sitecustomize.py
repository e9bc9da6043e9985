"""On a server's PYTHONPATH, this keeps it off the GPU: mlx_lm.server has no option for that."""

import mlx.core as mx

mx.set_default_device(mx.cpu)
