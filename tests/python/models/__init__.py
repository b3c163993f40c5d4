"""The examples in examples/python, run as a user would, on the real model."""
