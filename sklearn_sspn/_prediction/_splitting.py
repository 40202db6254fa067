"""Split touching objects: parse, run a watershed in each clump, and merge its basins."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sklearn_sspn._formats import masked
from sklearn_sspn._objects import GAP, N_ZONES, OUTSIDE, ZONE_DEPTHS, BasinGraph, Merger
from sklearn_sspn._pixel_model import GREATEST_COST, PixelModel
from sklearn_sspn._prediction._predicting import KnownPixels, Parser, Predictor, PreparedImage
from sklearn_sspn._utils import Array, Window
from sklearn_sspn.features._internal import Maps, blur
from sklearn_sspn.inference import Parse


class ZoneMaps(NamedTuple):
    """Each pixel's expected depth, and its probability of being a gap, if it lies in an object."""

    depth: Array
    gap: Array

    @classmethod
    def of(cls, zones: Array) -> "ZoneMaps":
        """Summarise the probabilities of the zones."""
        # Where objects are ruled out, they are taken to be shallow.
        inside = zones @ (np.arange(N_ZONES) != OUTSIDE).astype(np.float32) + np.float32(1e-20)
        return cls(zones @ ZONE_DEPTHS / inside, zones[..., GAP] / inside)


def _pool(zones: Array) -> Array:
    """Turn the probabilities of the zones into those of background and object."""
    members = np.eye(2, dtype=np.float32)[(np.arange(N_ZONES) != OUTSIDE).astype(int)]
    pooled: Array = zones.reshape(-1, N_ZONES) @ members
    return pooled.reshape(*zones.shape[:-1], 2)


def pooled_costs(zones: Array) -> Array:
    """Turn the probabilities of the zones into finite costs of background and object."""
    costs: Array = -np.log(_pool(zones).clip(np.float32(np.exp(-GREATEST_COST)), 1))
    return costs


class Oversegmentation(NamedTuple):
    """A parse in which touching objects are one instance, and the watershed's basins in those."""

    parse: Parse
    graph: BasinGraph
    basins: Array


@dataclass(frozen=True)
class InstanceSplitter:
    """What a fit has learned about splitting touching objects.

    Attributes
    ----------
    zones : PixelModel or None
        The classifier of the zones. If None, the image model's is that, and gives the classes too.
    sigma : float
        The blur of the predicted depth, in the finest pixels.
    """

    zones: PixelModel | None
    merger: Merger
    sigma: float

    def watershed(
        self, parse: Parse, zones: ZoneMaps, spacing: Sequence[float]
    ) -> Oversegmentation:
        """Divide each instance of a parse into one basin for each peak of the predicted depth."""
        clumps = parse.instances
        sigmas = self.sigma * min(spacing) / np.asarray(spacing)
        depth, weights = zones.depth * (clumps > 0), None
        if parse.valid is not None:
            clumps[~parse.valid] = -1
            weights = np.where(parse.valid, np.float32(1), np.float32(1e-6))
        depth = blur(depth, sigmas, weights=weights)
        return Oversegmentation(parse, *BasinGraph.of(clumps, depth, zones.gap, spacing))

    def split(self, watershed: Oversegmentation, parser: Parser) -> Parse:
        """Merge the basins into objects, and make each object an instance of the parse."""
        joined, graph, basins = watershed
        groups = self.merger.groups(graph)
        if not np.diff(groups[graph.ends]).any():
            return joined
        objects = np.append(0, groups + 1).astype(np.min_scalar_type(len(groups))).take(basins)
        return parser.part(joined, objects)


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
            return pooled_costs(np.exp(-image.costs))
        return image.costs

    def search(self, image: PreparedImage, known: Array | None = None) -> Parse:
        """Return the image's parse, in which touching objects are separate instances."""
        if self.parting.zones is None:
            return super().search(image, known)
        self._require_memory(image)
        costs = image.costs
        zone_maps = ZoneMaps.of(self.parting.zones.probabilities(image.maps, N_ZONES))
        image.release_features()
        return self._split(zone_maps, self.parser(costs, image.channels, image.valid, known=known))

    def labels(self, image: PreparedImage, known: KnownPixels | None = None) -> Array:
        """Return the objects' ids."""
        parse = self.parse(image, known)
        return masked(parse.instances, parse.valid)

    def parse_costs(
        self,
        costs: Array,
        channels: Array,
        valid: Array | None,
        beta: Sequence[float] | None = None,
        *,
        known: Array | None = None,
        within: Window | None = None,
        rim: Array | None = None,
    ) -> Parse:
        """Parse the costs of the zones, for a model in which those give the classes too."""
        zones = np.exp(-costs)
        zone_maps, costs = ZoneMaps.of(zones), pooled_costs(zones)
        del zones
        return self._split(zone_maps, self.parser(costs, channels, valid, beta, known, rim), within)

    def _split(self, zone_maps: ZoneMaps, parser: Parser, within: Window | None = None) -> Parse:
        joined, spacing = parser.parse(self.grammar), self.image_model.contrast.spacing
        parse = self.parting.split(self.parting.watershed(joined, zone_maps, spacing), parser)
        return parser.marked(parse, self.image_model.warns_above, within)

    def _probabilities(self, maps: Maps) -> Array:
        if self.parting.zones is None:
            return _pool(self.image_model.classifier.probabilities(maps, N_ZONES))
        return super()._probabilities(maps)
