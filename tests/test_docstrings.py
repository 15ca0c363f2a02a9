"""Every public class and function has an example, and it runs."""

import doctest
import importlib
import inspect

import pytest

PACKAGES = "ops spectral nn models transforms io datasets tasks inference training analysis"
PUBLIC = {
    value: f"{package}.{name}"
    for package in PACKAGES.split()
    for module in [importlib.import_module(f"pyg_spectral.{package}")]
    for name in module.__all__
    if inspect.isclass(value := getattr(module, name)) or callable(value)
}


@pytest.mark.parametrize("value", PUBLIC, ids=PUBLIC.get)
def test_the_example_runs(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(value.__doc__ or "", names, PUBLIC[value], "", 0)
    assert any(line.want for line in example.examples), "no example with an output"
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert not runner.run(example, out=report.append).failed, "".join(report)
