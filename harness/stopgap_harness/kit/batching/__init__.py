"""Drives `BatchGenerator` as a server does, with requests whose replies are known."""
