"""Makes a subject of the explorer out of some scenarios."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from safepoint._verify.engine.environment import Environment
from safepoint._verify.engine.scenario import Scenario
from safepoint._verify.explorer import DEADLOCK, LEGALITY
from safepoint._verify.subject import Composition
from safepoint._verify.variants import Variant


def composition(
    name: str,
    about: str,
    scenarios: Sequence[Scenario],
    variants: Sequence[Variant],
    reaches: Sequence[Callable[..., Any]] = (),
) -> Composition:
    """It must put each claim that its variants break to the test, and reach these situations."""

    def model(deep: bool) -> Environment:
        chosen = [replace(each, budget=each.budget + (deep and each.deepens)) for each in scenarios]
        most = max(each.budget for each in chosen)
        bounds = f"{about}; {len(chosen)} scenario(s), up to {most} disturbance(s)"
        if deep and (kept := sum(not each.deepens for each in scenarios)):
            bounds += f"; {kept} scenario(s) not deepened"
        must_test = {variant.breaks for variant in variants} - {DEADLOCK, LEGALITY}
        return Environment(name, bounds, chosen, must_test | {each.__name__ for each in reaches})

    return Composition(name, model, variants)
