"""`pytest --milrun`: patches coremltools for the session, and fails it if no prediction reached milrun."""

from __future__ import annotations

import sys
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--milrun", action="store_true", help="make coremltools predict through milrun; fail if it never does"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may load models, or ask coremltools whether it can predict.
    if getattr(early_config.known_args_namespace, "milrun", False):
        _patch()


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("milrun") and sys.platform != "darwin":
        _patch()
        config.pluginmanager.register(_Tally())


def _patch() -> None:
    import milrun

    try:
        milrun.patch_coremltools()
    except (milrun.Error, ImportError) as error:
        raise pytest.UsageError(f"--milrun: {error}") from error


class _Tally:
    def __init__(self) -> None:
        from milrun._proxy import ModelProxy

        self._proxy = ModelProxy
        self._served = 0

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """Adds the count of a pytest-xdist worker."""
        self._served += getattr(node, "workeroutput", {}).get("milrun_predictions", 0)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self._served += self._proxy.predictions
        if hasattr(session.config, "workeroutput"):
            session.config.workeroutput["milrun_predictions"] = self._served
        elif self._served == 0 and session.exitstatus == pytest.ExitCode.OK and not session.config.option.collectonly:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if self._served > 0:
            terminalreporter.write_line(f"milrun served {self._served} prediction{'s' * (self._served > 1)}")
        elif not config.option.collectonly:
            terminalreporter.write_line(
                "milrun served no predictions, so nothing was checked. Do the tests look at sys.platform?", red=True
            )
