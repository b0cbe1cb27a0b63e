"""Writes report.html when a run has finished."""

from collections.abc import Mapping
from typing import Any

from lightning import Trainer

from eralab.callbacks.history import LateCallback
from eralab.runs.active import ActiveRun


class Report(LateCallback):
    def __init__(self, run: ActiveRun) -> None:
        self.run = run
        self.wanted = not run.job.sweep if run.config.report == "auto" else run.config.report

    def on_run_end(self, trainer: Trainer, summary: Mapping[str, Any], exit_code: int) -> None:
        run = self.run
        if not self.wanted or summary["status"] != "finished" or run.signals.received:
            return
        run.signals.deferred = False
        try:
            from eralab.reports.run import RunReport  # and with it matplotlib

            run.log.say(f"Report: {RunReport(run.folder, run.job.trust, run.data).write()}")
        except Exception as error:
            run.log.say(f"The run is whole, but its report could not be written: {error}", "yellow")
