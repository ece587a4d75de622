"""SMO steps on a dense block of the dual (14), in the general form of ``qpsvr.core.row_losses``.

With H = K + diag d and g = Hβ − y, the objective's slope along βᵢ is gᵢ ± εᵢ, with a kink at βᵢ = 0.
``up`` and ``down`` hold that slope at the block's start, for a move in each direction, and ±∞ where a bound
forbids the move. β is optimal when no variable can rise at a lower slope than another can fall. As in Platt
(1998), η is the curvature along a step.

Under a spent ν budget a step may not add to ‖β‖₁, so one of its two variables must move towards 0.
Row ``ANY`` of the offsets allows every move, and row ``SHRINKING`` only those.

Without an intercept a step moves one variable. If that one ends free, the next step moves the partner that
gains most, and the first follows so as to stay at its minimum.

The pair is chosen as in Fan, Chen and Lin (2005), "Working set selection using second order information".
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from qpsvr._numerics.arrays import Floats, Index, Vector
from qpsvr._numerics.jit import compiled, inlined
from qpsvr._numerics.simd import (
    WIDTH,
    absolute,
    aligned,
    greatest,
    is_float32,
    keep_larger,
    largest,
    load,
    spread,
    store,
    where,
)

ANY, SHRINKING = 0, 1


class Block(NamedTuple):
    """The variables of a working set. Each row is padded to whole vectors with variables fixed at 0.

    What every step reads is in the precision of H. The variables and their bounds are always float64.
    """

    H: Floats
    curvature: Floats
    #: The change of the gradient since the block was made. Unlike the gradient, it is as small as the steps.
    g: Floats
    up: Floats
    down: Floats
    beta: Vector
    first_gradient: Vector
    lower: Vector
    upper: Vector
    epsilon: Vector


def block_of(H: Floats, chosen: Index, *columns: Vector, b: float = 0.0, unit: float = 1.0) -> Block:
    """For these positions of the curvature, β, g, the bounds and ε, with β and y in this ``unit``."""
    (fast := aligned(6, len(H), H.dtype)).fill(0)
    block = Block(H, fast[0], fast[1], fast[2:4], fast[4:], *np.zeros((5, len(H))))
    _fill_block(block, chosen, columns, b, unit)
    return block


@compiled
def _fill_block(block: Block, chosen: Index, columns: tuple[Vector, ...], b: float, unit: float) -> None:
    curvature, beta, g, lower, upper, epsilon = columns
    for k, i in enumerate(chosen):
        block.curvature[k], block.beta[k] = curvature[i], beta[i] / unit
        block.first_gradient[k] = (g[i] + b) / unit  # With b, a violator's slope is small.
        block.lower[k], block.upper[k], block.epsilon[k] = lower[i] / unit, upper[i] / unit, epsilon[i] / unit
    for k in range(len(block.H)):
        _set_offsets(block, k)


@inlined
def _least_curvature(like: Floats, curvature: Any) -> Any:
    """Equal rows have no curvature between them. A few roundings of the diagonal keep the step finite."""
    return curvature * (1e-6 if is_float32(like) else 1e-14) + (1e-30 if is_float32(like) else 1e-300)


@compiled
def pair_steps(
    block: Block, slack: float, goals: tuple[float, float], limits: tuple[int, int], second_order: bool
) -> int:
    """Step until the violation is at most the goal. The first goal holds up to the first limit on steps.

    ``slack`` is what is left of the ν budget. Returns the steps.
    """
    H, curvature, g, up, down, beta = block[:6]
    steps, idle = 0, 0
    i, j, length = 0, 0, 0.0
    rising, falling = ANY, ANY
    while steps < limits[1] and idle < 2:
        if slack > 0:
            rising, falling = ANY, ANY
        else:  # The two take turns at being the one that shrinks, so it takes two idle turns to stop.
            rising, falling = 1 - rising, rising
        slope, i = _move_gradient_and_find_steepest(g, H[i], H[j], length, up[rising])
        violation, j = _find_partner(g, down[falling], H[i], curvature, i, slope, second_order)
        if not violation > goals[int(steps >= limits[0])]:
            idle, length = idle + 1, 0.0
            continue

        # βᵢ rises and βⱼ falls by the same length, which keeps (10), as far as the next kink or bound.
        stop_i, stop_j = _next_stop(block, i, 1.0), _next_stop(block, j, -1.0)
        eta = max(H[i, i] + H[j, j] - 2 * H[i, j], _least_curvature(H, H[i, i]))
        length = min((g[j] + down[ANY, j] - slope) / eta, stop_i - beta[i], beta[j] - stop_j)
        # The change of ‖β‖₁ for each unit of length.
        growth = (1 if beta[i] >= 0 else -1) + (1 if beta[j] <= 0 else -1)
        if growth > 0:
            length = min(length, slack / growth)
        slack -= growth * length
        _move(block, i, length, stop_i)
        _move(block, j, -length, stop_j)
        steps, idle = steps + 1, 0
    _move_gradient_and_find_steepest(g, H[i], H[j], length, up[ANY])
    return steps


@inlined
def _move_gradient_and_find_steepest(
    g: Floats, row_i: Floats, row_j: Floats, length: float, up: Floats
) -> tuple[float, int]:
    """Apply the last step to g and, in the same pass, find the least slope at which a variable can rise."""
    best, starts = spread(-np.inf, g), spread(0.0, g)
    for k in range(0, len(g), WIDTH):
        gradient = load(g, k) + length * (load(row_i, k) - load(row_j, k))
        store(g, k, gradient)
        best, starts = keep_larger(best, starts, 0.0 - (gradient + load(up, k)), k)
    descent, i = largest(best, starts)
    return -descent, i


@inlined
def _find_partner(
    g: Floats, down: Floats, row_i: Floats, curvature: Floats, i: int, slope: float, second_order: bool
) -> tuple[float, int]:
    """The largest violation, and the j with the largest gain (slopeⱼ − slopeᵢ)² / (Hᵢᵢ + Hⱼⱼ − 2Hᵢⱼ)."""
    least_curvature = _least_curvature(g, curvature[i])
    best, starts, worst = spread(-np.inf, g), spread(0.0, g), spread(-np.inf, g)
    for k in range(0, len(g), WIDTH):
        gain = excess = load(g, k) + load(down, k) - slope
        worst = where(excess > worst, excess, worst)
        if second_order:
            eta = load(curvature, k) + curvature[i] - 2.0 * load(row_i, k)
            gain = excess * absolute(excess) / where(eta > least_curvature, eta, least_curvature)
        best, starts = keep_larger(best, starts, gain, k)
    gain, j = largest(best, starts)
    return (greatest(worst) if gain > 0 else 0.0), j


@compiled
def single_steps(
    block: Block, slack: float, goals: tuple[float, float], limits: tuple[int, int], second_order: bool
) -> int:
    """``pair_steps`` without an intercept, where (10) is gone and one variable can move alone.

    Only under a spent ν budget does a growing variable need a partner, which shrinks to pay for it.
    """
    H, curvature, g, up, down, beta = block[:6]
    steps = 0
    while steps < limits[1]:
        descent, i, way_i = _steepest_single(g, up[ANY], down[ANY])
        growth = 1 if way_i * beta[i] >= 0 else -1
        j, way_j, room = i, 0.0, np.inf
        if growth > 0 and not slack > 0:
            rebate, j, way_j = _steepest_single(g, up[SHRINKING], down[SHRINKING])
            descent, growth, room = descent + rebate, 0, abs(beta[j])
            if rebate > descent / 2:  # It gains more by shrinking alone.
                descent, i, way_i, way_j, growth = rebate, j, way_j, 0.0, -1
        if not descent > goals[int(steps >= limits[0])]:
            break
        eta = curvature[i] + way_j * (way_j * curvature[j] + 2 * way_i * H[i, j])
        stop = _next_stop(block, i, way_i)
        length = min(descent / max(eta, _least_curvature(H, curvature[i])), abs(stop - beta[i]), room)
        if growth > 0:
            length = min(length, slack)
        slack -= growth * length
        _move(block, i, way_i * length, stop)
        if way_j != 0:
            _move(block, j, way_j * length, 0.0)
        _move_gradient(g, H[i], length * way_i, H[j], length * way_j)
        steps += 1
        if second_order and slack == np.inf and beta[i] != stop and curvature[i] > 0 and steps < limits[1]:
            steps += _conjugate_step(block, i)
    return steps


@inlined
def _conjugate_step(block: Block, i: int) -> int:
    """βᵢ is free and at its minimum. Move the βⱼ that gains most, while βᵢ follows so as to stay there.

    If rows i and j are much alike, this is a step on a pair, and far longer than βⱼ could take alone.
    """
    H, curvature, g, up, down, beta = block[:6]
    best, starts, inverse = spread(-np.inf, g), spread(0.0, g), 1 / curvature[i]
    for k in range(0, len(g), WIDTH):
        rising, falling = 0.0 - (load(g, k) + load(up[ANY], k)), load(g, k) + load(down[ANY], k)
        descents, entries = where(rising > falling, rising, falling), load(H, (i, k))
        etas, least = (
            load(curvature, k) - inverse * entries * entries,
            _least_curvature(H, load(curvature, k)),
        )
        best, starts = keep_larger(
            best, starts, descents * absolute(descents) / where(etas > least, etas, least), k
        )
    gain, j = largest(best, starts)
    if not gain > 0 or j == i:
        return 0
    way_j = 1.0 if g[j] + up[ANY, j] < 0 else -1.0
    descent, way_i = -way_j * (g[j] + (up[ANY, j] if way_j > 0 else down[ANY, j])), -way_j * H[i, j] * inverse
    eta = max(curvature[j] - inverse * H[i, j] ** 2, _least_curvature(H, curvature[j]))
    stop_i, stop_j = _next_stop(block, i, way_i), _next_stop(block, j, way_j)
    room_i = abs(stop_i - beta[i]) / abs(way_i) if way_i != 0 else np.inf
    length = min(descent / eta, abs(stop_j - beta[j]), room_i)
    change_i = stop_i - beta[i] if length == room_i else way_i * length
    _move(block, i, change_i, stop_i)
    _move(block, j, way_j * length, stop_j)
    _move_gradient(g, H[i], change_i, H[j], way_j * length)
    return 1


@inlined
def _move_gradient(g: Floats, row_i: Floats, change_i: float, row_j: Floats, change_j: float) -> None:
    for k in range(0, len(g), WIDTH):
        store(g, k, load(g, k) + (change_i * load(row_i, k) + change_j * load(row_j, k)))


@inlined
def _steepest_single(g: Floats, up: Floats, down: Floats) -> tuple[float, int, float]:
    """The fastest descent along one variable, that variable, and +1 if it rises or −1 if it falls."""
    best, starts = spread(-np.inf, g), spread(0.0, g)
    for k in range(0, len(g), WIDTH):
        rising, falling = 0.0 - (load(g, k) + load(up, k)), load(g, k) + load(down, k)
        best, starts = keep_larger(best, starts, where(rising > falling, rising, falling), k)
    descent, i = largest(best, starts)
    return descent, i, (-1.0 if descent == g[i] + down[i] else 1.0)


@inlined
def _next_stop(block: Block, k: int, way: float) -> float:
    """The kink or bound that βₖ meets first."""
    if way * block.beta[k] < 0:
        return 0.0
    return block.upper[k] if way > 0 else block.lower[k]  # type: ignore[no-any-return]


@inlined
def _move(block: Block, k: int, change: float, stop: float) -> None:
    # Landing exactly on the stop is what makes zeros and bounds exact.
    arrived = abs(change) >= abs(stop - block.beta[k])
    block.beta[k] = stop if arrived else block.beta[k] + change
    _set_offsets(block, k)


@inlined
def _set_offsets(block: Block, k: int) -> None:
    beta, above = block.beta[k], block.first_gradient[k] + block.epsilon[k]
    below = block.first_gradient[k] - block.epsilon[k]
    block.up[ANY, k] = np.inf if beta >= block.upper[k] else above if beta >= 0 else below
    block.down[ANY, k] = -np.inf if beta <= block.lower[k] else above if beta > 0 else below
    block.up[SHRINKING, k] = below if beta < 0 else np.inf
    block.down[SHRINKING, k] = above if beta > 0 else -np.inf
