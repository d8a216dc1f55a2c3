"""`pytest --milrun`: patches coremltools for the session, and fails it if no prediction reached milrun.

`pytest --milrun=check` also fails each test with a prediction that has an fp16 fault.
"""

from __future__ import annotations

import sys
from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--milrun",
        action="store_true",
        help="make coremltools predict through milrun, in fp16 unless MILRUN_PRECISION is set; fail if it never does",
    )
    # A name of its own, since an optional value would swallow the path in `pytest --milrun tests`.
    parser.addoption(
        "--milrun=check",
        dest="milrun_check",
        action="store_true",
        help="the same, and fail each test with a prediction that has an fp16 fault",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    # A conftest.py may load models, or ask coremltools whether it can predict.
    if any(getattr(early_config.known_args_namespace, name, False) for name in ("milrun", "milrun_check")):
        _patch()


def pytest_configure(config: pytest.Config) -> None:
    if (config.getoption("milrun") or config.getoption("milrun_check")) and sys.platform != "darwin":
        _patch()
        config.pluginmanager.register(_Tally())
        if config.getoption("milrun_check"):
            config.pluginmanager.register(_FaultGate())


def _patch() -> None:
    import milrun

    try:
        milrun.patch_coremltools()
    except (milrun.Error, ImportError) as error:
        raise pytest.UsageError(f"--milrun: {error}") from error


class _FaultGate:
    """Fails a test by its report, not by an exception, which the test or the code under it could catch."""

    def __init__(self) -> None:
        from milrun._proxy import ModelProxy

        self._reports: list[object] = []
        ModelProxy.on_fault = self._reports.append

    def pytest_unconfigure(self) -> None:
        from milrun._proxy import ModelProxy

        ModelProxy.on_fault = None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        self._fail((yield).get_result())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        self._fail((yield).get_result())

    def _fail(self, report: Any) -> None:
        from milrun._advice import for_python

        if not self._reports:
            return
        count = len(self._reports)
        first = for_python(str(self._reports[0]))
        text = f"milrun found an fp16 fault in {count} prediction{'s' * (count > 1)}:\n\n{first}"
        self._reports.clear()
        if report.failed:
            report.sections.append(("milrun check", text))
        else:
            report.outcome, report.longrepr = "failed", text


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
