import enum


class Outcome(enum.IntEnum):
    """Why a scout has ended before its epoch. It is the scout's exit status."""

    CRASHED = 1
    NO_SANDBOX = 2
    NO_READS = 3
    FAILS = 4
    RANDOM_READS = 5
    DIVERGED = 6
    NO_HINTS = 7


class ScoutExit(BaseException):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome
