"""What keeps a change to the compiled code, or a new family, from failing in silence."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from mixserve.core import FitOptions, InputError, policy, simulate
from mixserve.core.compile import declare
from mixserve.core.compile.declare import Doubles, Items, Longs, Struct, struct
from mixserve.core.compile.elementary import exp, log
from mixserve.core.compile.vector import absolute, where
from mixserve.core.compile.workspace import Workspace, array, initially, parts, scratch
from mixserve.core.components import family
from mixserve.core.components.family import Domain, Parameter
from mixserve.core.components.formulas import Formulas
from mixserve.core.em.passes import sweep_all
from mixserve.core.families import FAMILIES, normal, weibull
from mixserve.core.fit import pose
from mixserve.core.inference.standard_errors import Slopes
from mixserve.core.model.entry import Entry
from tests.core.reference import EXAMPLES


@struct
class Leaf(Struct):
    own: Doubles = array(lambda size: size)
    common: Doubles = scratch(3)
    scale: float = initially(lambda size: size / 2)


@struct
class Tree(Workspace):
    counts: Longs = array(5)
    leaves: Items[Leaf] = parts(Leaf, 3)
    last: Doubles = array(lambda size: 2 * size)


@pytest.mark.parametrize("size", [1, 8, 13])
def test_arrays_are_aligned_and_apart(size):
    tree = Tree.allocate(size)
    leaves = [tree.item("leaves", index, Leaf) for index in range(3)]
    arrays = [tree.view("counts"), tree.view("last"), tree.read(leaves[0].common, 3)]
    arrays += [tree.read(leaf.own, size) for leaf in leaves]
    for mark, own in enumerate(arrays):
        own[:] = mark
    assert [set(own.tolist()) for own in arrays] == [{mark} for mark in range(6)]
    assert {own.ctypes.data % 64 for own in arrays} == {0} and [leaf.scale for leaf in leaves] == [size / 2] * 3
    assert tree.read(leaves[2].common, 3).tolist() == [2] * 3


def test_lack_of_memory_is_an_error():
    with pytest.raises(MemoryError):
        Tree.allocate(2**50)


@pytest.mark.skipif(os.environ.get("MIXSERVE_KERNEL_CHECKS") != "1", reason="`make checked-test` runs it")
@pytest.mark.parametrize(("count", "overruns"), [(9, False), (10, True)])
def test_the_checked_build_names_an_overrun(count, overruns):
    script = f"import numpy; from mixserve.core.compile.linear import fill; fill(numpy.empty(9), {count}, 0.0)"
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert bool(child.returncode) == overruns == ("overrun in mixserve.core.compile.linear.fill" in child.stderr)


@pytest.fixture
def variant(monkeypatch):
    """Makes a family like another, which no other test then sees."""
    monkeypatch.setattr(family, "REGISTERED", {})
    monkeypatch.setattr(declare, "KERNELS", [])
    monkeypatch.setattr(declare, "CHECKS", [])
    monkeypatch.setattr(declare, "FORMULAS", [])
    return lambda like, formulas, **more: replace(
        like, name="trial", formulas=replace(like.formulas, **formulas), **more
    )


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_family_passes_its_checks(name):
    assert FAMILIES[name].check() is None


@pytest.mark.parametrize(
    ("formulas", "words"),
    [
        ({"density": lambda x, shape: (x, x, x)}, "density must take 4 arguments"),
        ({"density": lambda *given: weibull.density(*given)[:2]}, "density must give 3 values, not 2"),
        ({"information": lambda *_: (1.0, 1.0)}, "information must give 3 values"),
        ({"tails": lambda x: (x, x)}, "tails must take 4"),
    ],
)
def test_a_wrong_arity_is_refused_by_name(variant, formulas, words):
    with pytest.raises(TypeError, match=f"trial is refused: {words}"):
        variant(weibull.WEIBULL, formulas)


def without_chain_rule(x, shape, *rest):
    log_density, by_shape, by_scale = weibull.density(x, shape, *rest)
    return log_density, by_shape / shape, by_scale


@pytest.mark.parametrize(
    ("formulas", "words"),
    [
        ({"density": without_chain_rule}, "score of shape"),
        ({"drift": lambda x, *_: (None, -x)}, "drift of scale"),
        ({"tails": lambda x, *rest: weibull.tails(1.1 * x, *rest)}, "tails are not"),
    ],
)
def test_formulas_that_disagree_are_refused(variant, formulas, words):
    with pytest.raises(TypeError, match=f"trial is refused.*{words}"):
        variant(weibull.WEIBULL, formulas).check()


def test_a_kink_is_refused(variant):
    def density(x, location, rate):
        distance = absolute(x - location) * rate
        return log(rate / 2) - distance, where(x > location, rate, -rate), distance - 1

    def tails(x, location, rate):
        far = 0.5 * exp(-absolute(x - location) * rate)
        return log(where(x < location, far, 1 - far)), log(where(x < location, 1 - far, far))

    laplace = {"constants": lambda at, log_scale: (at, exp(-log_scale)), "density": density, "tails": tails}
    made = variant(normal.NORMAL, laplace | {"drift": None}, sample=lambda rng, p, n: rng.laplace(p["mean"], 1, n))
    with pytest.raises(TypeError, match="kink or a moving end in mean"):
        made.check()


def test_any_number_of_parameters_and_constants(variant):
    formulas = Formulas(
        constants=lambda *coordinates: coordinates * 4,
        density=lambda x, *_: (x,) * 6,
        tails=lambda x, *_: (x, x),
        extent=lambda *_: (0.0, 1.0),
        information=lambda *_: np.ones(15),
        start=lambda *_: np.zeros(5),
    )
    parameters = tuple(Parameter(name, Domain.REAL, "", 0.0) for name in "abcde")
    assert variant(normal.NORMAL, vars(formulas), parameters=parameters).constant_count == 20


ROW_FAMILIES = [own for own in FAMILIES.values() if isinstance(own, family.RowFamily)]


def example_of(own):
    return {"family": own.name, "weight": 1.0} | {parameter.name: parameter.example for parameter in own.parameters}


@pytest.mark.parametrize("own", [own for own in ROW_FAMILIES if own.estimated], ids=lambda own: own.name)
@pytest.mark.parametrize("missing", [0, 0.2])
def test_the_scores_on_rows_are_the_slopes_of_the_density(own, missing):
    x = np.array(simulate({"components": [example_of(own)]}, 50, 1)["data"])
    x[np.random.default_rng(0).random(len(x)) < missing, 0] = np.nan
    task = pose(x, [example_of(own)], FitOptions(), None)
    spec = task.spec(task.entries, "full")

    def statistics(theta):
        spec.mixture.normalize(theta)
        return sweep_all(task.source, spec, theta[None], policy.EXACT_CUTOFF)[0]

    gradient = Slopes(spec).at(theta := spec.given.copy(), statistics(theta))
    for _, slot, place in list(spec.structure.free_slots())[1:]:
        for direction in slot.directions(theta[place]) if slot.directions else np.eye(slot.size):
            step = np.zeros(len(theta))
            step[place] = 1e-6 * direction
            rise = statistics(theta + step)[0] - statistics(theta - step)[0]
            assert 2e6 * gradient @ step == pytest.approx(1e6 * rise, abs=1e-4), slot.parameter.name


def test_a_margin_that_names_no_family_is_a_clear_error(variant):
    odd = replace(FAMILIES["multivariate_t"], marginal=lambda *_: {"family": "logistic"})
    with pytest.raises(InputError, match=r"multivariate_t.*logistic"):
        Entry(odd, {"weight": 1.0}).marginal(0)
