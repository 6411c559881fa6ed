"""A few totals since the start, for a command that keeps the log off the screen."""

from dataclasses import dataclass, field

from skein_proxy.trim.report import Report

_MOST_WARNINGS = 5


@dataclass
class Tally:
    requests: int = 0  # that asked a model for a reply
    trims: int = 0  # of more than the opening
    has_slimmed: bool = False
    largest: Report | None = None  # of the trims
    warnings: list[str] = field(default_factory=list)  # the first few, each once

    def count(self, report: Report | None) -> None:
        self.requests += 1
        self.has_slimmed |= bool(report and report.slimmed)
        if report and report.is_trim and (report.touches_history or not report.slimmed):
            self.trims += 1
            if not self.largest or report.before > self.largest.before:
                self.largest = report

    def warn(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(warning)
