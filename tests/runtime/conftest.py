import pytest

from nbnn.backends import selection


@pytest.fixture
def on_device(device, monkeypatch):
    """Whatever device a model names, it gets the one under test."""
    monkeypatch.setattr(selection, "choose", lambda name: selection.Choice(device, "under test"))
    return device


@pytest.fixture
def compiled(monkeypatch):
    """The programs that the CPU is asked to compile."""
    device, programs = selection.choose("cpu").device, []
    original = device.compile
    monkeypatch.setattr(device, "compile", lambda *arguments: programs.append(arguments[0]) or original(*arguments))
    return programs
