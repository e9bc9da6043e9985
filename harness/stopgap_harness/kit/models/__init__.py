"""The models that scenarios run on: scripted, tiny with random weights, or real."""
