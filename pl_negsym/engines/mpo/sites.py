"""What the two builders of sites have in common."""

from abc import ABC, abstractmethod

from torch import Tensor

from pl_negsym.circuit import Gate, Parameters

MAX_BOND = 1024  # the Pauli means of five wires. A site of the next size takes 64 MiB for each letter and row


class SiteBuilder(ABC):
    """Makes the sites of some gates. Making one raises `Unsupported` if they have another shape.

    Attributes:
        wires: The wire of each site.
        gates: The gates that each site depends on.
        bond: The side of a site's matrices.
        terms: How many products of sites are summed.
        edge_rows: The height of the edge.
        calls: Roughly, the torch calls that `sites` takes.
    """

    wires: list[int]
    gates: list[list[Gate]]
    bond: int
    terms: int
    edge_rows: int
    calls: int

    @abstractmethod
    def sites(self, parameters: Parameters, covectors: Tensor) -> Tensor:
        """Each site's matrix for each letter and term: (rows or 1, sites, letters, terms, bond, bond).

        `covectors` (sites, letters, 4) holds each site's letters, as `pauli_covectors` gives them.
        """
