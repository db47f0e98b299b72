"""Nothing stays outside the checks: no machine, no invariant and no fault that a rule fixes."""

import importlib
import inspect
import pkgutil

import pytest

from safepoint import _engine, machines
from safepoint._engine import fold
from safepoint._verify import registry
from safepoint._verify.explorer import DEADLOCK, LEGALITY, name_of
from safepoint._verify.variants import Variant, applied
from safepoint.machines import cancel

SUBJECTS = registry.subjects()
MODULES = [
    importlib.import_module(f"{package.__name__}.{found.name}")
    for package in (machines, _engine)
    for found in pkgutil.iter_modules(package.__path__)
]


def test_every_machine_is_a_subject():
    declared = {module.MACHINE for module in MODULES if hasattr(module, "MACHINE")}
    assert declared == {subject.machine for subject in registry.machines()}
    assert sorted(subject.name for subject in SUBJECTS) == registry.names()


def test_every_invariant_is_explained_and_has_a_variant_that_breaks_it():
    claims, broken = set(), set()
    for subject in SUBJECTS:
        by_name = {name_of(claim): claim for claim in subject.model(False).properties}
        targets = {variant.breaks for variant in subject.variants} - {DEADLOCK, LEGALITY}
        assert targets, f"{subject.name} has no variant"
        # The engine's compositions share their claims, each in a wrapper of its own.
        claims |= {inspect.unwrap(claim[1]) for claim in by_name.values()}
        broken |= {inspect.unwrap(by_name[name][1]) for name in targets}
    assert sorted(claim.__name__ for claim in claims - broken) == []
    assert [claim.__name__ for claim in claims if not claim.__doc__] == []


def test_every_fix_that_concerns_a_machine_is_kept_as_a_variant():
    fixes = {variant.fix for subject in SUBJECTS for variant in subject.variants}
    assert fixes - {""} == {"C8", "E1", "E2", "K3", "L7", "L10", "S2", "T2", "T4", "V1", "V2"}


@pytest.mark.slow
def test_variants_leave_the_machines_as_they_were():
    def snapshot():
        steps = [subject.machine.step for subject in registry.machines()]
        return steps, [dict(vars(module)) for module in MODULES], dict(fold.APPLY)

    before = snapshot()
    for variant in (variant for subject in SUBJECTS for variant in subject.variants):
        with pytest.raises(KeyboardInterrupt), applied(variant):
            assert snapshot() != before
            raise KeyboardInterrupt
        assert snapshot() == before


def test_a_harmless_variant_is_not_caught():
    same = Variant("same", cancel.join, lambda real, *args: real(*args), "mode_never_weakens", "")
    assert registry.catch(registry.subject("cancel"), same) is None


def test_a_variant_of_nothing_is_an_error():
    with pytest.raises(LookupError), applied(Variant("stray", print, print, "", "")):
        pass
