"""Reads the account of loss, as `report --json` gives it."""
from support.other_tracers import report
from support.trace import count_events


def loss_of(*paths):
    return report(*paths)["loss"]


def lost_events(loss):
    """Returns the number of events for each cause that has cost any."""
    return {cause: lost["events"] for cause, lost in loss["causes"].items() if lost["events"]}


def gap_causes(loss):
    """Returns the causes of the gaps of unknown size."""
    return {cause for cause, lost in loss["causes"].items() if lost["uncounted_gaps"]}


def outcomes(loss):
    """Returns the kind and result of each outcome, by its name."""
    return {found["name"]: (found["kind"], found["result"]) for found in loss["outcomes"]}


class Files:
    """Traces of any system.System, copied to this machine, where reading them is faster. `events`
    is counted by the tests' own decoder, and `loss` is the account of all the files together."""

    def __init__(self, system, paths, folder):
        self.paths, self.events = [], 0
        for number, path in enumerate(paths):
            data = system.read(path)
            self.events += count_events(data)
            self.paths.append(folder / f"copy{number}.pftrace")
            self.paths[-1].write_bytes(data)
        self.loss = loss_of(*self.paths)

    @property
    def verdict(self):
        return self.loss["verdict"]

    def check_balance(self, made):
        """Each of the events that were made is either here or counted as lost."""
        assert not gap_causes(self.loss) and not self.loss["doubts"], self.loss
        assert self.events + self.loss["events"] == made, self.loss
        assert (self.verdict == "whole") == (self.events == made and not self.loss["packets"])
