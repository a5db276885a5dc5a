"""A trial of `weirgate maintain` beside an import into a table of small files. The fault strikes either."""

import subprocess

from support.serving import PATIENCE

from .commands import CommandTrial
from .model import Violation, require

ROWS_A_FILE = 50


class MaintenanceTrial(CommandTrial):
    def load_before(self, table):
        for start in range(0, len(self.before), ROWS_A_FILE):
            self.load(self.before[start : start + ROWS_A_FILE], table, "--type", "zip=string")

    def maintain(self):
        return self.launch("maintain", "--store", self.site.url)

    def start(self):
        self.writer, self.maintainer = self.attempt(), self.maintain()
        self.process = self.dice.choice([self.writer, self.maintainer])

    def ending(self, maintainer):
        try:
            output, errors = maintainer.communicate(timeout=2 * PATIENCE)
        except subprocess.TimeoutExpired:
            raise Violation("maintain hung") from None
        return maintainer.returncode, output + errors

    def report(self, process):
        """The import's, whichever was struck."""
        if process is not self.process:
            return super().report(process)
        status, said = self.ending(self.maintainer)
        require(status in (0, 1) or (self.killed and status < 0), f"maintain ended with {status}: {said}")
        return super().report(self.writer)

    def rerun(self):
        status = super().rerun()
        failed, said = self.ending(self.maintain())
        require(not failed, f"maintain failed with no fault: {said}")
        self.model.require_complete(self.site, "after maintain")
        return status
