"""Part touching objects: parse, cut the clumps that are found, and settle what each part is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_sspn._data import masked
from sklearn_sspn._objects import GAP, N_ZONES, OUTSIDE, ZONE_DEPTHS, Fragments, Merger
from sklearn_sspn._pixel_model import GREATEST_COST, ClassModel
from sklearn_sspn._prediction._predicting import Parser, Predictor, PreparedImage
from sklearn_sspn._utils import Array
from sklearn_sspn.features._internal import Maps, blur
from sklearn_sspn.inference import Parse


class Insides(NamedTuple):
    """What each pixel is like if it lies in an object: how deep, and how likely at a gap."""

    depth: Array
    gap: Array

    @classmethod
    def of(cls, zones: Array) -> "Insides":
        """Summarise the probabilities of the zones."""
        # Where objects are ruled out, they are taken to be shallow.
        inside = zones @ (np.arange(N_ZONES) != OUTSIDE).astype(np.float32) + np.float32(1e-20)
        return cls(zones @ ZONE_DEPTHS / inside, zones[..., GAP] / inside)


def pool_zones(zones: Array) -> Array:
    """Turn the probabilities of the zones into those of background and object."""
    members = np.eye(2, dtype=np.float32)[(np.arange(N_ZONES) != OUTSIDE).astype(int)]
    pooled: Array = zones.reshape(-1, N_ZONES) @ members
    return pooled.reshape(*zones.shape[:-1], 2)


def costs_of(probabilities: Array) -> Array:
    """Return finite costs, as a classifier gives them."""
    costs: Array = -np.log(probabilities.clip(np.float32(np.exp(-GREATEST_COST)), 1))
    return costs


@dataclass(frozen=True)
class InstanceSplitter:
    """What is learned about the insides of objects.

    Attributes
    ----------
    zones : ClassModel or None
        The classifier of the zones. If None, the image model's is that, and gives the classes too.
    sigma : float
        The blur of the predicted depth, in the finest pixels.
    """

    zones: ClassModel | None
    merger: Merger
    sigma: float

    def fragments(
        self, joined: Parse, insides: Insides, spacing: Sequence[float]
    ) -> tuple[Fragments, Array]:
        """Cut up the instances of a parse. Also return the map of the fragments."""
        clumps = joined.instances
        sigmas = self.sigma * min(spacing) / np.asarray(spacing)
        depth, weights = insides.depth * (clumps > 0), None
        if joined.valid is not None:
            clumps[~joined.valid] = -1
            weights = np.where(joined.valid, np.float32(1), np.float32(1e-6))
        return Fragments.of(clumps, blur(depth, sigmas, weights=weights), insides.gap, spacing)

    def part(self, joined: Parse, fragments: Fragments, basins: Array, parser: Parser) -> Parse:
        """Merge the fragments into objects, and make each an instance of the parse."""
        groups = self.merger.groups(fragments)
        if not np.diff(groups[fragments.ends]).any():
            return joined
        objects = np.append(0, groups + 1).astype(np.min_scalar_type(len(groups))).take(basins)
        parted = parser.problem.part(joined, objects)
        return parted or parser.parse(joined.grammar, init=joined, objects=objects)


@dataclass(frozen=True)
class ObjectPredictor(Predictor):
    """A fitted instance segmenter. Its "labels" are the objects' ids."""

    parting: InstanceSplitter

    @property
    def n_columns(self) -> int:
        """How many probabilities the image model's classifier gives."""
        return N_ZONES if self.parting.zones is None else len(self.classes)

    @property
    def bytes_per_pixel(self) -> float:
        """An estimate of the most memory that a prediction takes."""
        return super().bytes_per_pixel + 50

    @property
    def typical_pixels(self) -> float:
        """The size of a typical object."""
        spacing = self.image_model.contrast.spacing
        return self.parting.merger.typical_size / float(np.prod(np.divide(spacing, min(spacing))))

    def costs(self, image: PreparedImage) -> Array:
        """Return each pixel's finite cost for each class: (*spatial, n_classes)."""
        if self.parting.zones is None:
            return costs_of(pool_zones(np.exp(-image.costs)))
        return image.costs

    def parse(self, image: PreparedImage) -> Parse:
        """Return the image's parse, in which touching objects are separate instances."""
        if self.parting.zones is None:
            return super().parse(image)
        self._require_memory(image)
        costs = image.costs
        insides = Insides.of(self.parting.zones.probabilities(image.maps, N_ZONES))
        image.release_features()
        return self._split(insides, self.parser(costs, image.channels, image.valid))

    def labels(self, image: PreparedImage) -> Array:
        """Return the objects' ids."""
        return masked(self.parse(image).instances, image.valid)

    def parse_costs(
        self,
        costs: Array,
        channels: Array,
        valid: Array | None,
        beta: Sequence[float] | None = None,
    ) -> Parse:
        """Parse the costs of the zones, for a model in which those give the classes too."""
        zones = np.exp(-costs)
        insides, costs = Insides.of(zones), costs_of(pool_zones(zones))
        del zones
        return self._split(insides, self.parser(costs, channels, valid, beta))

    def _split(self, insides: Insides, parser: Parser) -> Parse:
        joined = parser.parse(self.grammar)
        cut = self.parting.fragments(joined, insides, self.image_model.contrast.spacing)
        return self.parting.part(joined, *cut, parser)

    def _probabilities(self, maps: Maps) -> Array:
        if self.parting.zones is None:
            return pool_zones(self.image_model.classifier.probabilities(maps, N_ZONES))
        return super()._probabilities(maps)
