import itertools
import random

import pytest

from fusewright.graph.contraction import Contraction


def descendants(start, edges):
    found = set()
    while more := {after for before, after in edges if before == start or before in found} - found:
        found |= more
    return found


@pytest.mark.parametrize("seed", range(40))
def test_random_merges_agree_with_a_search_of_the_whole_graph(seed):
    rng = random.Random(seed)
    nodes = rng.sample(range(100), 16)
    density = rng.choice([0.08, 0.2, 0.4])
    edges = [pair for pair in itertools.combinations(nodes, 2) if rng.random() < density]
    graph = Contraction(nodes, edges)
    cluster = {node: frozenset([node]) for node in nodes}
    for _ in range(60):
        one, other = rng.sample(nodes, 2)
        if cluster[one] == cluster[other]:
            assert graph.find(one) == graph.find(other)
            continue
        links = {(cluster[a], cluster[b]) for a, b in edges if cluster[a] != cluster[b]}
        expected = {
            middle
            for first, last in itertools.permutations((cluster[one], cluster[other]))
            for middle in descendants(first, links)
            if last in descendants(middle, links)
        }
        between = [cluster[name] for name in graph.between(one, other)]
        assert (set(between), len(between)) == (expected, len(expected))
        assert links.isdisjoint(itertools.combinations(between[::-1], 2))
        if not between:
            whole = cluster[one] | cluster[other]
            cluster.update(dict.fromkeys(whole, whole))
            assert graph.merge(one, other) == graph.find(one) == graph.find(other) in whole
        order = [node for members in graph.clusters() for node in members]
        assert set(map(frozenset, graph.clusters())) == set(cluster.values())
        assert all(order.index(before) < order.index(after) for before, after in edges)


def test_merging_siblings_puts_one_cluster_on_the_paths_of_both():
    graph = Contraction("abcd", ["ac", "bd"])
    assert graph.between("a", "d") == []
    middle = graph.merge("b", "c")
    assert graph.between("a", "d") == graph.between("d", "a") == [middle]
    assert graph.clusters() == [["a"], ["b", "c"], ["d"]]


def test_a_long_chain_needs_no_recursion():
    nodes = range(20_000)
    graph = Contraction(nodes, itertools.pairwise(nodes))
    assert graph.between(nodes[0], nodes[-1]) == list(nodes[1:-1])
    for pair in itertools.pairwise(nodes):
        graph.merge(*pair)
    assert graph.clusters() == [list(nodes)]
