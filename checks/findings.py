"""What a check finds, and how that is told."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from ..reconstruction.errors import cause_of
from ..reconstruction.progress import Progress, portion

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measured:
    """One figure, which has to lie between its bounds. NaN never does."""

    name: str
    value: float
    least: float = -math.inf
    most: float = math.inf
    confirmed: bool = True  # whether a sound install has been seen to meet the bound

    @property
    def status(self) -> str:
        return "pass" if self.least <= self.value <= self.most else "FAIL"

    def __str__(self) -> str:
        bound = f"at most {self.most:g}" if self.least == -math.inf else f"at least {self.least:g}"
        return f"{self.name}: {self.value:.3g} ({bound}{'' if self.confirmed else '; bound not yet confirmed'})"


@dataclass(frozen=True)
class Unmeasured:
    reason: str
    status: str = "skip"

    def __str__(self) -> str:
        return self.reason


Finding = Measured | Unmeasured
Check = Callable[[Progress], Iterable[Finding]]


def findings(
    checks: Mapping[str, Check], progress: Progress, cancels: tuple[type[BaseException], ...] = ()
) -> Iterator[tuple[str, Finding]]:
    """What each check finds, with its title. One that raises has failed, and the rest still run."""
    for index, (title, check) in enumerate(checks.items()):
        progress(index / len(checks))
        try:
            for finding in check(portion(progress, index / len(checks), (index + 1) / len(checks))):
                yield title, finding
        except cancels:
            raise
        except Exception as error:
            if (cause := cause_of(error)) is None:
                logger.exception("The check %r broke", title)
            yield title, Unmeasured(cause or f"{type(error).__name__}: {' '.join(str(error).split())}", "FAIL")


def line(title: str, finding: Finding) -> str:
    return f"{finding.status}  {title}: {finding}"


def summary(found: Iterable[Finding]) -> str:
    statuses = [finding.status for finding in found]
    return f"{statuses.count('pass')} passed, {statuses.count('FAIL')} failed, {statuses.count('skip')} skipped"
