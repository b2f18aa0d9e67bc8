"""Search a space that is too large for a grid, and check the winner against the starting point."""

import math
import random
import statistics
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from slurm_profile.analysis.compare.comparison import CLEAR, confidence
from slurm_profile.analysis.cost import (
    CORE_HOURS,
    GPU_HOURS,
    cost_of,
    cost_per_unit,
    energy_per_unit_j,
)
from slurm_profile.errors import ProfjobError
from slurm_profile.model.job import Job
from slurm_profile.settings.loading import Settings
from slurm_profile.text.words import parse_float
from slurm_profile.trials.journal import GOOD, Trial
from slurm_profile.trials.spec import Size, Spec, Values

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

# This much of the search is spent on getting to know the space.
_EXPLORING_SHARE = 0.25
# The sampler tends to name settings that were tried. After so many, a neighbour is taken.
_MOST_ASKS = 20


@dataclass(frozen=True)
class Outcome:
    """A search's result. Its scores are of the reruns alone, since a winner is partly luck."""

    searched: int
    start: Values
    winner: Values | None
    start_scores: list[float]
    winner_scores: list[float]

    @property
    def gain(self) -> float | None:
        """How many times better the winner is, if that is beyond doubt."""
        if not (self.start_scores and self.winner_scores):
            return None
        ratio = statistics.median(self.start_scores) / statistics.median(self.winner_scores)
        is_clear = confidence(self.start_scores, self.winner_scores) == CLEAR
        return ratio if is_clear and ratio > 1 else None


def require_optuna() -> None:
    try:
        import optuna
    except ImportError:
        raise ProfjobError(
            "--tune needs Optuna\nInstall it with `pip install optuna`, or profjob's extra `tune`."
        ) from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)


def score_of(run: Job, spec: Spec, settings: Settings) -> float | None:
    """A run's score, where lower is better. It is for one unit of work if the run has a rate."""
    if not run.has_result:
        return None
    if spec.tune == "energy":
        return energy_per_unit_j(run) if run.rate else run.energy_j
    if spec.tune == "time":
        return 1 / run.rate if run.rate else run.elapsed_s
    priced = all(name in settings.prices for name in spec.axes.get("partition", [""]))
    on_gpus = all(Size.of({"gpus": gpus}).gpus for gpus in spec.axes.get("gpus", ["0"]))
    if priced:
        unit = None
    elif on_gpus:
        unit = GPU_HOURS
    else:
        unit = CORE_HOURS
    return (cost_per_unit if run.rate else cost_of)(run, settings, unit).amount


class Tuner:
    """Proposes the settings to try. It keeps no state, so a search goes on from its journal."""

    def __init__(
        self, spec: Spec, can_run: Callable[[Values], bool], score: Callable[[Trial], float | None]
    ) -> None:
        require_optuna()
        self._spec = spec
        self._can_run = can_run
        self._score = score
        # Numbers have neighbours, and words do not.
        self._ladders = {
            name: sorted(values, key=float)
            for name, values in spec.axes.items()
            if len(values) > 2 and all(math.isfinite(parse_float(v)) for v in values)
        }

    def propose(self, trials: list[Trial]) -> Values | None:
        spec = self._spec
        searched = _searched(trials)
        if not trials:
            return self._untried([], {name: values[0] for name, values in spec.axes.items()})
        # A goal that the first run can't measure would waste all the others.
        if spec.tune == "energy" and not trials[0].ended:
            return None
        if spec.tune == "energy" and trials[0].state in GOOD and not self._score(trials[0]):
            raise ProfjobError(
                "the energy of the first run is unknown, so it can't be tuned\nEnergy is measured "
                "for GPUs, and for a job that holds whole nodes which let it read RAPL."
            )
        if len(searched) == len(trials) < spec.trials and (values := self._suggest(searched)):
            return values
        reruns = len(trials) - len(searched)
        if not all(trial.ended for trial in searched) or reruns == 2 * spec.repeats:
            return None
        start = trials[0].values
        winner = self._winner(searched)
        if winner in (None, start):
            return None
        return winner if reruns % 2 == 0 else start

    def outcome(self, trials: list[Trial]) -> Outcome:
        searched = _searched(trials)
        start = trials[0].values
        winner = self._winner(searched)

        def rerun_scores(values: Values | None) -> list[float]:
            reruns = [trial for trial in trials[len(searched) :] if trial.values == values]
            return list(filter(None, map(self._score, reruns)))

        return Outcome(len(searched), start, winner, rerun_scores(start), rerun_scores(winner))

    def _winner(self, searched: list[Trial]) -> Values | None:
        scored = [
            (score, t.number, t.values) for t in searched if t.ended and (score := self._score(t))
        ]
        return min(scored)[2] if scored else None

    def _suggest(self, searched: list[Trial]) -> Values | None:
        import optuna

        spec = self._spec
        tried = [trial.values for trial in searched]
        space: dict[str, BaseDistribution] = {
            name: optuna.distributions.IntDistribution(0, len(spec.axes[name]) - 1)
            if name in self._ladders
            else optuna.distributions.CategoricalDistribution(spec.axes[name])
            for name in spec.varied
        }
        with warnings.catch_warnings(action="ignore"):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=max(round(_EXPLORING_SHARE * spec.trials), 3),
                multivariate=True,
                seed=(spec.seed * 100_003 + len(searched)) % 2**32,
            )
        study = optuna.create_study(sampler=sampler)
        scores = {trial.number: self._score(trial) for trial in searched if trial.ended}
        worst = 2 * max(filter(None, scores.values()), default=1)
        for trial in (trial for trial in searched if trial.ended):
            places = {
                name: self._ladders[name].index(value) if name in self._ladders else value
                for name, value in trial.values.items()
                if name in space
            }
            value = math.log(scores[trial.number] or worst)
            study.add_trial(
                optuna.trial.create_trial(params=places, distributions=space, value=value)
            )
        for _ in range(_MOST_ASKS):
            asked = study.ask(space).params
            values = tried[0] | {
                name: self._ladders[name][place] if name in self._ladders else place
                for name, place in asked.items()
            }
            if values not in tried and self._can_run(values):
                return values
        return self._untried(tried, self._winner(searched) or values)

    def _untried(self, tried: list[Values], start: Values) -> Values | None:
        """The setting nearest to `start` that can run and has not been tried, if there is one."""
        queue = [start]
        seen = {tuple(start.values())}
        chance = random.Random(len(tried) + self._spec.seed)
        for values in queue:  # The queue grows as it is read, one step further out each time.
            if values not in tried and self._can_run(values):
                return values
            near = [values | {n: v} for n in self._spec.varied for v in self._beside(n, values[n])]
            chance.shuffle(near)
            queue += [each for each in near if tuple(each.values()) not in seen]
            seen |= {tuple(each.values()) for each in near}
        return None

    def _beside(self, name: str, value: str) -> list[str]:
        if name not in self._ladders:
            return self._spec.axes[name]
        index = self._ladders[name].index(value)
        return self._ladders[name][max(index - 1, 0) : index + 2]


def _searched(trials: list[Trial]) -> list[Trial]:
    """The trials of the search.

    It never repeats a setting, so the first repeat begins the reruns.
    """
    seen: list[Values] = []
    for trial in trials:
        if trial.values in seen:
            break
        seen.append(trial.values)
    return trials[: len(seen)]
