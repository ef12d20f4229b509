"""Fixtures for the tests of the command line."""

import json
import shlex
from types import SimpleNamespace

import pytest

from unbraid._cli import main


@pytest.fixture
def in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys, in_empty_directory):
    def run_command(command_line, status=0):
        actual = main(shlex.split(command_line))
        out, err = capsys.readouterr()
        assert actual == status, err
        assert "This is a bug" not in err
        return SimpleNamespace(out=out, err=err, json=lambda: json.loads(out))

    return run_command
