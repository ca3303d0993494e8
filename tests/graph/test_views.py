import itertools
import random

import pytest

from fusewright.graph import (
    Body,
    CycleError,
    ExplicitGraph,
    FusionView,
    exprs_between,
    topo_exprs,
    user_exprs,
    walk,
)
from tests.graph import naive
from tests.graph.naive import graph_of, unique

SQUARE = Body(graph_of("square: p p -> s; dead: p -> d"), ["p"], ["s"])
OUTER = graph_of("neg: x -> y; f: y -> z; add: y z -> w", bodies={"f": SQUARE})


def test_a_fused_part_is_replaced_by_its_inner_exprs():
    view = FusionView(OUTER, ["f", "neg", "f"])
    assert (view.exprs, view.root_exprs) == (("neg", "square"), ("square",))
    assert (view.parameters, view.roots) == (("x",), ("s",))
    assert [expr in view for expr in ("square", "f", "dead", "add")] == [True, False, False, False]
    assert str(view) == "y = neg(x)\ns = square(y, y)"


def test_resolve_looks_through_opened_exprs_only():
    assert list(map(FusionView(OUTER, ["f"]).resolve, "pzw")) == list("ysw")
    assert list(map(FusionView(OUTER, ["add"]).resolve, "pzw")) == list("pzw")


def test_a_view_is_a_graph_that_ends_at_its_border():
    view = FusionView(OUTER, ["f", "add"])
    assert view.inputs("square") == ("y", "y")
    assert (view.uses("y"), view.definitions("y")) == (("square", "add"), ())
    assert user_exprs(view, "square") == ["add"]
    assert list(walk(view, view.root_exprs)) == ["add", "square"]
    assert exprs_between(view, view.parameters, view.roots).outputs == ["w"]
    assert FusionView(view, ["square"]).roots == ("s",)
    for method, expr in itertools.product([view.inputs, view.outputs], ["f", "neg"]):
        with pytest.raises(KeyError):
            method(expr)


def test_extra_outputs_are_those_used_outside_or_live():
    assert FusionView(OUTER, ["neg", "f"], extra_outputs=True).roots == ("s", "y")
    everything = ["neg", "f", "add"]
    assert FusionView(OUTER, everything, extra_outputs=True).roots == ("w",)
    assert FusionView(OUTER, everything, extra_outputs=True, live="z").roots == ("w", "s")
    assert FusionView(OUTER, everything, live="z").roots == ("w",)


def test_parameters_come_in_reverse_part_order():
    view = FusionView(graph_of("f: a b -> t; g: c t b -> y"), ["f", "g"])
    assert view.parameters == ("c", "b", "a")


def test_results_may_repeat_or_be_parameters():
    body = Body(graph_of("neg: p -> n"), ["p", "q", "unread"], ["n", "q", "n"])
    view = FusionView(graph_of("f: a b c -> x y z", bodies={"f": body}), ["f"])
    assert (view.roots, view.root_exprs, view.parameters) == (("n", "b", "n"), ("neg",), ("a", "b"))


def test_a_part_may_have_no_output():
    view = FusionView(graph_of("neg: x -> y; store: y ->"), ["store", "neg"])
    assert (view.exprs, view.roots) == (("neg", "store"), ())


def test_a_body_may_share_values_with_the_graph_around_it():
    whole = graph_of("f: a -> b; g: b -> c; h: c -> d")
    bodies = {"first": Body(whole, "a", "b"), "second": Body(whole, "b", "d")}
    segments = graph_of("first: a -> b; second: b -> d", bodies=bodies)
    assert FusionView(segments, ["second"]).exprs == ("g", "h")
    assert FusionView(segments, ["second", "first"]).parameters == ("a",)


def test_a_value_may_come_back_two_levels_down():
    middle = graph_of("g: p -> r", bodies={"g": Body(graph_of("neg: x -> y"), "x", "y")})
    view = FusionView(graph_of("f: x -> y", bodies={"f": Body(middle, "p", "r")}), ["f"])
    assert str(view) == "y = neg(x)"
    assert list(map(view.resolve, "xpry")) == list("xxyy")


def test_of_body_keeps_exactly_the_parameters():
    view = FusionView.of_body(Body(OUTER, ["unread", "y"], ["z", "y"]))
    assert (view.exprs, view.roots, view.parameters) == (("square",), ("s", "y"), ("unread", "y"))
    empty = FusionView.of_body(Body(OUTER, ["y"], ["y"]))
    assert (empty.exprs, empty.roots, empty.root_exprs, str(empty)) == ((), ("y",), (), "")


def test_each_expr_prints_on_one_line():
    assert str(FusionView(ExplicitGraph({"two\nlines": ([0], [1])}), ["two\nlines"])) == (
        "1 = two lines(0)"
    )


def test_bad_views():
    with pytest.raises(ValueError, match="at least one"):
        FusionView(OUTER, iter([]))
    for text in ("f: x y -> z", "f: x -> y z"):
        with pytest.raises(ValueError, match=r"'f' has .* but its body has"):
            FusionView(graph_of(text, bodies={"f": SQUARE}), ["f"])
    with pytest.raises(CycleError) as raised:
        FusionView(graph_of("f: a -> b; g: b -> a"), "fg")
    assert sorted(raised.value.cycle) == list("abfg")


def test_a_cycle_that_leaves_the_view_is_not_looked_for():
    assert FusionView(graph_of("f: a -> b; g: b -> a"), "f").roots == ("b",)


def random_program(rng, names, parameters, depth):
    """A graph with fused exprs nested `depth` deep, its exprs and its values."""
    values, mapping, bodies = list(parameters), {}, {}
    for _ in range(rng.randint(1, 5)):
        expr = f"e{next(names)}"
        inputs = rng.choices(values, k=rng.randint(1, 3))
        outputs = [next(names) for _ in range(rng.randint(1, 2))]
        mapping[expr] = inputs, outputs
        values += outputs
        if depth and rng.random() < 0.4:
            inner_parameters = [next(names) for _ in inputs]
            inner, _, inner_values = random_program(rng, names, inner_parameters, depth - 1)
            bodies[expr] = Body(inner, inner_parameters, rng.choices(inner_values, k=len(outputs)))
    return ExplicitGraph(mapping, bodies=bodies), list(mapping), values


def naive_part_order(graph, parts):
    def visit(part):
        producers = [e for v in graph.inputs(part) for e in graph.definitions(v) if e in parts]
        return [*(e for producer in producers for e in visit(producer)), part]

    return unique(expr for part in parts for expr in visit(part))


def naive_open(graph, exprs, stands_for):
    for expr in exprs:
        body = graph.body(expr)
        if body is None:
            yield expr, (graph.inputs(expr), graph.outputs(expr))
            continue
        stands_for.update(zip(body.parameters, graph.inputs(expr), strict=True))
        stands_for.update(zip(graph.outputs(expr), body.results, strict=True))
        inner = topo_exprs(body.graph, body.results, stop_at=body.parameters)
        yield from naive_open(body.graph, inner, stands_for)


@pytest.mark.parametrize("extra_outputs", [False, True])
def test_random_nested_views_agree_with_the_recursive_definition(extra_outputs):
    stands_for = {}

    def resolve(value):
        return resolve(stands_for[value]) if value in stands_for else value

    for seed in range(1000):
        rng, names = random.Random(seed), itertools.count(2)
        graph, exprs, values = random_program(rng, names, [0, 1], depth=2)
        given, live = rng.choices(exprs, k=rng.randint(1, 5)), naive.some(rng, values)
        view = FusionView(graph, iter(given), extra_outputs=extra_outputs, live=iter(live))

        stands_for.clear()
        parts = naive_part_order(graph, given)
        flat = dict(naive_open(graph, parts, stands_for))
        definition = {value: expr for expr, (_, outputs) in flat.items() for value in outputs}
        operands = {expr: tuple(map(resolve, inputs)) for expr, (inputs, _) in flat.items()}
        assert view.exprs == tuple(flat), seed
        assert {expr: view.inputs(expr) for expr in flat} == operands
        for value in range(next(names)):
            assert view.resolve(value) == resolve(value)
            assert list(view.uses(value)) == [expr for expr in flat if value in operands[expr]]

        feeding = [part for part in parts if set(user_exprs(graph, part)) & set(parts)]
        roots = [resolve(v) for part in parts if part not in feeding for v in graph.outputs(part)]
        for value in (v for part in feeding for v in graph.outputs(part)):
            escapes = value in live or set(graph.uses(value)) - set(parts)
            if extra_outputs and escapes and resolve(value) in definition.keys() - roots:
                roots.append(resolve(value))
        assert view.roots == tuple(roots)
        assert list(view.root_exprs) == unique(definition[v] for v in roots if v in definition)

        wanted = set(roots).union(*operands.values()) - definition.keys()
        inputs = unique(resolve(v) for part in parts[::-1] for v in graph.inputs(part))
        assert list(view.parameters) == [value for value in inputs if value in wanted]
