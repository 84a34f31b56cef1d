"""The `lerbf` command."""


def main() -> int:
    raise SystemExit("lerbf has no commands yet")
