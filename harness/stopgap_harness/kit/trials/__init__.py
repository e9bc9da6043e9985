"""Two ways of decoding that must agree, as the hunt and the model workload try them."""
