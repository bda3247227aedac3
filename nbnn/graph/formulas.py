"""The algebra under a free size: polynomials with whole coefficients, whose factors are axes or functions of sizes.

Equal formulas have equal terms, as far as adding, multiplying and dividing go. So `(h + 2) - 2` is `h`.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import Any, Self

Bounds = tuple[Any, Any]
"""The least and the greatest value. An open end is an infinity."""

ANY: Bounds = (-math.inf, math.inf)
_MOST_TERMS = 10_000


class Factor(str):
    """`op` of the `operands`. As text it is a digest of those, which makes it quick to compare, hash and sort."""

    op: str
    operands: tuple[Any, ...]
    bounds: Bounds
    is_whole: bool
    depth: int

    @classmethod
    def of(cls, op: str, operands: Iterable[Any], identity: object, bounds: Bounds, is_whole: bool, depth: int) -> Self:
        factor = cls(hashlib.blake2b(repr((op, identity)).encode(), digest_size=12).hexdigest())
        vars(factor).update(op=op, operands=tuple(operands), bounds=bounds, is_whole=is_whole, depth=depth)
        return factor


Product = tuple[Factor, ...]
"""Sorted. The empty one is 1."""
Terms = dict[Product, int]
"""The coefficient of each product, which is never 0."""


def order(product: Product) -> tuple[int, Product]:
    """Multiplying keeps this order, as long division needs."""
    return len(product), product


def added(a: Terms, b: Terms, times: int = 1) -> Terms:
    """`a + b * times`."""
    total = dict(a)
    for product, coefficient in b.items():
        if value := total.get(product, 0) + coefficient * times:
            total[product] = value
        else:
            total.pop(product, None)
    return total


def multiplied(a: Terms, b: Terms) -> Terms:
    if len(a) * len(b) > _MOST_TERMS:
        raise OverflowError(f"A formula of sizes may have up to {_MOST_TERMS:,} terms.")
    total: Terms = {}
    for left, times in a.items():
        total = added(total, {tuple(sorted(left + right)): each for right, each in b.items()}, times)
    return total


def quotient(a: Terms, b: Terms) -> Terms | None:
    """`a / b`, if that leaves no remainder whatever the sizes are."""
    divisor, result = max(b, key=order), Terms()
    while a:
        leading = max(a, key=order)
        rest = list(leading)
        for factor in divisor:
            if factor not in rest:
                return None
            rest.remove(factor)
        if a[leading] % b[divisor]:
            return None
        result[tuple(rest)] = times = a[leading] // b[divisor]
        a = added(a, multiplied({tuple(rest): times}, b), -1)
    return result


def leading_coefficient(terms: Terms) -> int:
    return terms[max(terms, key=order)]


def product_bounds(a: Bounds, b: Bounds) -> Bounds:
    corners = [x and y and x * y for x in a for y in b]  # 0 times an open end is 0.
    return min(corners), max(corners)


def bounds_of(terms: Terms) -> Bounds:
    """Term by term, which overlooks that terms may cancel."""
    low = high = 0
    for product, coefficient in terms.items():
        bounds: Bounds = coefficient, coefficient
        for factor in product:
            bounds = product_bounds(bounds, factor.bounds)
        low, high = low + bounds[0], high + bounds[1]
    return low, high
