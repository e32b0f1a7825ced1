"""Matrix-valued kernels as scalar ones, so that the core has a single case."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..tensors import blocks
from .terms import Term


@dataclass(frozen=True, eq=False)
class Operator:
    """A scalar kernel on *sites*, serving a group of outputs that is independent of the others.

    Outputs that share a scalar kernel have one site per regressor row and one right-hand side each.
    Coupled outputs have one site per row and output, interleaved as in kron(K, B), and one right-hand side;
    such a site is the row with the output's number appended.
    """

    terms: tuple[Term, ...]
    outputs: tuple[int, ...]
    coupled: bool = False

    @property
    def is_affine(self) -> bool:
        """Whether all its functions are a constant plus a linear map."""
        return all(term.is_affine for term in self.terms)

    @property
    def is_finite(self) -> bool:
        """Whether its functions span a space of finite dimension, the same at all parameters."""
        return all(part.is_finite for term in self.terms for part in term.parts)

    @property
    def columns(self) -> list[int]:
        """The columns of z that it sees."""
        return sorted({column for term in self.terms for part in term.parts for column in part.columns})

    @property
    def sites_per_row(self) -> int:
        """How many sites a regressor row has."""
        return len(self.outputs) if self.coupled else 1

    def sites(self, z: Tensor) -> Tensor:
        """Return the sites of regressor rows."""
        if not self.coupled:
            return z
        numbers = z.new_tensor(self.outputs).repeat(len(z))
        return torch.cat([z.repeat_interleave(len(self.outputs), 0), numbers[:, None]], 1)

    def targets(self, y: Tensor) -> Tensor:
        """Return this group's columns of `y` ``(rows, p)`` as ``(sites, right-hand sides)``."""
        return y.reshape(-1, 1) if self.coupled else y[:, list(self.outputs)]

    def per_site(self, values: Tensor, sites: Tensor) -> Tensor:
        """Return, from one value per output, the value of each site."""
        return values[sites[:, -1].long()] if self.coupled else values[self.outputs[0]].expand(len(sites))

    def gram(self, a: Tensor, b: Tensor, fast: bool = False) -> Tensor:
        """Return the kernel between sites. Pass training sites first: GPyTorch's kernels centre on `a`."""
        grams = (self._mixed(term, a, b, fast) for term in self.terms)
        return sum(grams, start=next(grams)) if self.terms else a.new_zeros(len(a), len(b))

    def dense(self, a: Tensor, b: Tensor, fast: bool = False) -> Tensor:
        """Return `gram` with no large temporary."""
        gram = a.new_empty(len(a), len(b))
        for rows in blocks(len(a), len(b), like=a):
            gram[rows] = self.gram(a[rows], b, fast)
        return gram

    def upper(self, sites: Tensor) -> Tensor:
        """Return a matrix whose upper triangle is the kernel among the sites. The rest is not set."""
        gram = sites.new_empty(len(sites), len(sites))
        for rows in blocks(len(sites), len(sites), cells=max(1 << 15, 64 * len(sites)), like=sites):
            gram[rows, rows.start :] = self.gram(sites[rows], sites[rows.start :])
        return gram

    def diagonal(self, sites: Tensor) -> Tensor:
        """Return the kernel at each site."""
        total = sites.new_zeros(len(sites))
        for term in self.terms:
            gain = self.per_site(term.mixing(len(self.outputs)).diagonal(), sites) if self.coupled else 1.0
            total = total + gain * term.diagonal(sites)
        return total

    def within_rows(self, z: Tensor) -> Tensor:
        """Return the kernel among each row's own sites, ``(rows, sites_per_row, sites_per_row)``."""
        if not self.coupled:
            return self.diagonal(z)[:, None, None]
        count = len(self.outputs)
        total = z.new_zeros(len(z), count, count)
        for term in self.terms:
            if term.matrix_valued:
                own = torch.cat([self._own_blocks(term, rows) for rows in z.split(64)])
            else:
                own = term.diagonal(z)[:, None, None]
            total = total + own * term.mixing(count)
        return total

    def only(self, terms: Sequence[Term]) -> Operator:
        """Return the operator of some of the terms."""
        return replace(self, terms=tuple(terms))

    def _own_blocks(self, term: Term, z: Tensor) -> Tensor:
        sites, count = self.sites(z), len(self.outputs)
        return (
            term.gram(sites, sites).reshape(len(z), count, len(z), count).diagonal(0, 0, 2).permute(2, 0, 1)
        )

    def _mixed(self, term: Term, a: Tensor, b: Tensor, fast: bool) -> Tensor:
        gram = term.gram(a, b, fast)
        if not self.coupled:
            return gram
        return gram * term.mixing(len(self.outputs))[a[:, -1].long()][:, b[:, -1].long()]


def operators(terms: Sequence[Term], outputs: int, *, separate: bool = False) -> list[Operator]:
    """Group the outputs as cheaply as the terms allow. `separate` keeps even equal outputs apart."""
    everyone = tuple(range(outputs))
    if any(term.coupling is not None or term.matrix_valued for term in terms):
        return [Operator(tuple(terms), everyone, coupled=True)]
    if separate or any(term.output is not None for term in terms):
        return [Operator(tuple(term for term in terms if term.output in (None, i)), (i,)) for i in everyone]
    return [Operator(tuple(terms), everyone)]
