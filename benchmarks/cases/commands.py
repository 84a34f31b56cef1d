"""The `lerbf` commands, start-up included."""

from timing import Case, python


def cases():
    import_numpy = python("-c", "import numpy")
    allowance = {"peer": lambda: 1 / (1 / import_numpy() + 0.3), "peer_name": "NumPy + 0.3 s"}
    yield Case("import lerbf", "command", python("-c", "import lerbf"), target=1, **allowance)
    yield Case("lerbf --help", "command", python("-m", "lerbf", "--help"), target=1, **allowance)
