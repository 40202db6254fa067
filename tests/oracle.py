"""Slow, literal readings of the model, which share no code with the package's inference."""

import itertools
from dataclasses import replace

import numpy as np
from scipy import ndimage

from sklearn_sspn import Grammar, Production
from sklearn_sspn.grammar import Repeated


def pixel_pairs(shape, image=None, spacing=None, valid=None, weights=None, diagonal=False):
    """List (p, q, contrast) for the neighbours that share a side, with flat pixel indices.

    `weights` has the weight of each offset, if diagonals count. Those are listed with `diagonal`.
    """
    spacing, axes = spacing or [1] * len(shape), np.eye(len(shape), dtype=int).tolist()
    weights = weights or {tuple(a): min(spacing) / s for a, s in zip(axes, spacing, strict=True)}
    found = {}
    for offset in weights:
        rows = []
        for p in np.ndindex(shape):
            q = tuple(i + step for i, step in zip(p, offset, strict=True))
            is_inside = all(0 <= i < n for i, n in zip(q, shape, strict=True))
            if is_inside and (valid is None or (valid[p] and valid[q])):
                step = 0 if image is None else np.array(image[p], float) - np.array(image[q], float)
                rows.append((*np.ravel_multi_index(np.transpose([p, q]), shape), np.sum(step**2)))
        found[offset] = np.array(rows, float).reshape(-1, 3)
    pools = [found[tuple(axis)][:, 2] for axis in axes]
    pools = pools if len(set(spacing)) > 1 else [np.concatenate(pools)] * len(shape)
    betas = np.array([pool.sum() / max(len(pool), 1) / 2 for pool in pools])
    listed = [np.empty((0, 3))]
    for offset, rows in found.items():
        if (np.count_nonzero(offset) == 2) == diagonal:
            beta = betas[np.nonzero(offset)].mean() or np.inf
            listed.append(np.c_[rows[:, :2], weights[offset] * np.exp(-rows[:, 2] / beta)])
    u, v, contrast = np.concatenate(listed).T
    return u.astype(int), v.astype(int), contrast


def diagonal_energy(parse, pairs, objects=None):
    """Charge each pair of pixels what it would pay if the two shared a side."""
    nodes = [[] for _ in range(parse.labels.size)]
    for node in parse.root.walk():
        for p in np.flatnonzero(node.mask):
            nodes[p].append(node)

    def boundary(p, q):
        are_parted, around = objects is not None and objects.flat[p] != objects.flat[q], None
        for above, a, b in zip(nodes[p], nodes[p][1:], nodes[q][1:], strict=False):
            if a.is_instance and b.is_instance and a.symbol == b.symbol:
                if are_parted or a.production != b.production:
                    return above.production.boundary
                around = above
            elif (a.symbol, a.is_instance) != (b.symbol, b.is_instance):
                return above.production.boundary
            elif a.production != b.production:
                # They could not be one instance.
                return around.production.boundary
        return 0.0

    return sum(boundary(p, q) * contrast for p, q, contrast in zip(*pairs, strict=True))


def breaks_layout(production, place, u, v, shape):
    """Tell, for each row of `place`, if it breaks the layout of a node.

    `place` has each pixel's position in the production's body, and -1 outside the node.
    """
    a, b = place[..., u], place[..., v]
    axis = -2 if production.axis is None else production.axis
    along = np.unravel_index(u, shape)[axis] != np.unravel_index(v, shape)[axis]
    if production.layout == "nested":
        return ((abs(a - b) > 1) & (~along | (production.axis is None))).any(axis=-1)
    return ((production.layout == "stacked") & along & (b >= 0) & (a > b)).any(axis=-1)


def places(node):
    """List the ways in which a node's children can stand for its production's constituents."""
    body = node.production.body
    items = [Repeated(c.symbol) if c.is_instance else c.symbol for c in node.children]
    for found in itertools.product(*([i for i, b in enumerate(body) if b == x] for x in items)):
        steps = zip(found, found[1:], items, strict=False)
        if all(i < j or (i == j and isinstance(item, Repeated)) for i, j, item in steps):
            yield np.array(found)


def tree_energy(parse, costs, image=None, spacing=None, valid=None, objects=None, weights=None):
    """Check that the tree is a valid parse with written weights, and add up its energy.

    With the `weights` of diagonals, it is for grammars in which no symbol stands twice in one body.
    """
    shape = costs.shape[:-1]
    u, v, contrast = pixel_pairs(shape, image, spacing, valid, weights)
    assert (parse.root.mask == (True if valid is None else valid)).all()
    assert parse.root.symbol == parse.grammar.start
    energy = 0.0
    if weights:
        diagonals = pixel_pairs(shape, image, spacing, valid, weights, diagonal=True)
        energy += diagonal_energy(parse, diagonals, objects)
    pending = [(parse.root, False)]
    while pending:
        node, in_instance = pending.pop()
        pending += [(child, in_instance or child.is_instance) for child in node.children]
        mask, production = node.mask, node.production
        assert mask.sum() == node.size > 0
        if production is None:
            assert (parse.labels[mask] == node.symbol).all()
            energy += costs[mask][:, node.symbol].sum(dtype=float)
            continue
        assert production in parse.grammar.productions_of(node.symbol)
        masks = np.array([child.mask.ravel() for child in node.children])
        assert (masks.sum(axis=0) == mask.ravel()).all()
        owner = masks.argmax(axis=0)
        cut = mask.ravel()[u] & mask.ravel()[v] & (owner[u] != owner[v])
        energy += (production.cost or 0) * mask.sum()
        energy += production.boundary * contrast[cut].sum() if cut.any() else 0

        options = [np.where(mask.ravel(), place[owner], -1) for place in places(node)]
        options = np.array(options)[~breaks_layout(production, np.array(options), u, v, shape)]
        assert len(options)
        if production.bias:
            # Both places of a symbol that stands twice have one bias in these tests.
            energy += np.take(production.bias, options[0][mask.ravel()]).sum()
        instances = [child for child in node.children if child.is_instance]
        ids = [{0} if objects is None or in_instance else set(objects[c.mask]) for c in instances]
        for child, own in zip(instances, ids, strict=True):
            assert ndimage.label(child.mask)[1] == 1
            assert sum(c.symbol == child.symbol for c in instances) <= (production.most or np.inf)
            assert len(own - {0}) <= 1
            energy += production.each or 0
        for a, b in set(zip(owner[u][cut], owner[v][cut], strict=True)):
            a, b = node.children[a], node.children[b]
            if (
                a.is_instance
                and b.is_instance
                and (a.symbol, a.production) == (b.symbol, b.production)
            ):
                assert ids[instances.index(a)] != ids[instances.index(b)]
    return energy


def energy_with_exceptions(parse, is_exception, costs, image=None):
    """Check that only the marked pixels break rules, and add up the energy.

    It is for grammars in which no symbol stands twice in one body.
    """
    grammar, shape = parse.grammar, is_exception.shape
    u, v, contrast = pixel_pairs(shape, image)
    first, labels, free = grammar.productions[0], parse.labels.ravel(), is_exception.ravel()

    def least_cost(symbol, label):
        if isinstance(symbol, int):
            return 0.0 if symbol == label else np.inf
        return min(
            p.cost + bias + least_cost(getattr(item, "symbol", item), label)
            for p in grammar.productions_of(symbol)
            for item, bias in zip(p.body, p.bias or [0] * len(p.body), strict=True)
        )

    energy = np.take_along_axis(costs, parse.labels[..., None], -1).sum(dtype=float)
    energy += first.exception * ndimage.label(is_exception)[1] + (first.margin or 0) * free.sum()
    energy += sum(least_cost(grammar.start, int(label)) for label in labels[free])
    least = min(p.boundary for p in grammar.productions if p.has_boundary)
    energy += least * contrast[(free[u] | free[v]) & (labels[u] != labels[v])].sum()
    u, v, contrast = (column[~free[u] & ~free[v]] for column in (u, v, contrast))
    near = ndimage.binary_dilation(is_exception)

    for node in parse.root.walk():
        production, mask = node.production, node.mask.ravel() & ~free
        if production is None or not mask.any():
            continue
        children = [child for child in node.children if not is_exception[child.mask].all()]
        owner, place = np.full((2, len(free)), -1)
        for number, child in enumerate(children):
            item = Repeated(child.symbol) if child.is_instance else child.symbol
            assert (
                child.is_instance
                or sum(c.symbol == item for c in children if not c.is_instance) == 1
            )
            owner[child.mask.ravel()], place[child.mask.ravel()] = (
                number,
                production.body.index(item),
            )
        assert not breaks_layout(production, place, u, v, shape)
        energy += production.cost * mask.sum()
        energy += np.take(production.bias, place[mask]).sum() if production.bias else 0
        energy += (production.boundary or 0) * contrast[
            mask[u] & mask[v] & (owner[u] != owner[v])
        ].sum()
        counted = [c.symbol for c in children if c.is_instance and not near[c.mask].any()]
        assert all(counted.count(symbol) <= (production.most or np.inf) for symbol in counted)
        energy += (production.each or 0) * len(counted)
    return energy


def best_energy(grammar, costs, image=None, weights=None):
    """Try every derivation, and every way to put the pixels in its leaves."""
    shape = costs.shape[:-1]
    u, v, contrast = pixel_pairs(shape, image, weights=weights)
    far_u, far_v, far = pixel_pairs(shape, image, weights=weights, diagonal=True)
    costs = costs.reshape(-1, costs.shape[-1])

    def derivations(symbol):
        if isinstance(symbol, int):
            yield [((), symbol)]
            return
        for production in grammar.productions_of(symbol):
            for parts in itertools.product(*map(list, map(derivations, production.body))):
                yield [
                    (((production, slot), *path), column)
                    for slot, part in enumerate(parts)
                    for path, column in part
                ]

    def pixel_cost(step):
        production, slot = step
        return production.cost + (production.bias[slot] if production.bias else 0)

    def boundary(first, second):
        forks = (a[0].boundary for a, b in zip(first, second, strict=False) if a != b)
        return next(forks, 0.0)

    best = np.inf
    for leaves in derivations(grammar.start):
        unary = np.array([costs[:, k] + sum(map(pixel_cost, path)) for path, k in leaves])
        pair = np.array([[boundary(a, b) for b, _ in leaves] for a, _ in leaves])
        x = np.indices([len(leaves)] * len(costs), np.int8).reshape(len(costs), -1).T
        energies = unary[x, np.arange(len(costs))].sum(axis=1) + pair[x[:, u], x[:, v]] @ contrast
        energies += pair[x[:, far_u], x[:, far_v]] @ far
        nodes = {(path[:i], p) for path, _ in leaves for i, (p, _) in enumerate(path) if p.layout}
        for prefix, production in nodes:
            n = len(prefix)
            place = np.array([path[n][1] if path[:n] == prefix else -1 for path, _ in leaves], "i1")
            energies[breaks_layout(production, place[x], u, v, shape)] = np.inf
        best = min(best, energies.min())
    return best


def random_grammar(rng, n_classes, height=2, widest=3, repeat=0.0, hard=0.0):
    """Draw a layered grammar with shared symbols and all weights written."""
    productions, heads = [], ["S"]
    for level in range(height):
        lower = [f"N{level}_{i}" for i in range(3)] if level < height - 1 else []
        pool, used = [*lower, *lower, *range(n_classes)], []
        for head in heads:
            bodies = set()
            for _ in range(rng.integers(1, 4)):
                body = [pool[i] for i in rng.integers(len(pool), size=rng.integers(1, widest + 1))]
                used += [item for item in body if item in lower]
                if repeated := rng.random() < repeat:
                    body[-1] = Repeated(body[-1])
                if tuple(body) in bodies:
                    continue
                bodies.add(tuple(body))
                boundary = (height - level - rng.random()) / 2 if body[1:] or repeated else None
                each = 3 * rng.random() if repeated else None
                cost = rng.uniform(-0.1, 0.2)
                rules = {}
                if hard and body[1:] and rng.random() < hard:
                    axis = [None, None, -1, 0][rng.integers(4)]
                    rules = [{"layout": "nested"}, {"layout": "stacked", "axis": axis}][
                        rng.integers(2)
                    ]
                if hard and repeated and rng.random() < hard:
                    rules["most"] = int(rng.integers(1, 4))
                productions.append(Production(head, tuple(body), boundary, cost, each, **rules))
        heads = list(dict.fromkeys(used))
    return Grammar(productions)


def with_biases_and_slices(rng, grammar):
    """Give each constituent a bias, and let each nest hold within the slices of some axis."""
    productions = []
    for p in grammar.productions:
        bias = {item: rng.uniform(-0.6, 0.6) for item in p.body}
        axis = int(rng.integers(-2, 1)) if p.layout == "nested" else p.axis
        productions.append(replace(p, bias=[bias[item] for item in p.body], axis=axis))
    return Grammar(productions)


def random_problem(rng, shape, n_classes, smooth=0.0):
    """Draw costs and an image."""
    costs = rng.normal(size=(*shape, n_classes))
    costs = ndimage.gaussian_filter(costs, [smooth] * len(shape) + [0])
    return 2 * costs / costs.std(), rng.random((*shape, 2)) ** 4
