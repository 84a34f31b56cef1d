"""Running the `lerbf` command in the test's own process."""

import csv

import pytest

from lerbf.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run in an empty folder. Gives what was printed, or with `fails` the one line of error."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        before = sorted(tmp_path.rglob("*"))
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        printed, error = capsys.readouterr()
        assert bool(status) == fails, error
        if fails:
            assert error.count("\n") == 1
            assert sorted(tmp_path.rglob("*")) == before
        return error if fails else printed

    return run


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))
