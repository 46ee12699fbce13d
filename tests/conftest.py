import shutil

import pytest

import demur
import synthetic


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail tests that lack a system tool.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_compile_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty-cache"))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.delenv("CXX", raising=False)


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    """A CSV file with numbers, categories, missing values and three classes in `state`."""
    path = tmp_path_factory.mktemp("table") / "machines.csv"
    synthetic.machines().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def built(table, tmp_path_factory):
    """A whole build. Tests that change a run take `run`, which is a copy."""
    return demur.build(table, "state", tmp_path_factory.mktemp("built") / "run", hidden=(32, 16))


@pytest.fixture
def run(built, tmp_path):
    """It has no report, which each step would spend seconds drawing again."""
    return shutil.copytree(built.path, tmp_path / "run", ignore=shutil.ignore_patterns("report.*"))
