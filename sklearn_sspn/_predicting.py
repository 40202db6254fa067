"""The per-image work of prediction, as a small object that can be sent to workers."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from sklearn_sspn._collections import describe, naming
from sklearn_sspn._parallel import Workers
from sklearn_sspn._perception import Perception
from sklearn_sspn._typing import Array
from sklearn_sspn.grammar import Grammar
from sklearn_sspn.inference import Parse, infer_sspn
from sklearn_sspn.learning._costs import Passthrough, to_costs

# "comparison" is a pair: the labels of the classifier alone, and those of the parse.
Output = Literal["probabilities", "parse", "labels", "comparison"]


@dataclass(frozen=True)
class Predictor:
    """A fitted segmenter, with the boundary factor applied to its grammar."""

    perception: Perception
    grammar: Grammar
    classes: Array
    class_names: Mapping[Any, str] | None
    method: str
    superpixels: Any

    def map(self, X: Any, output: Output, workers: Workers) -> Iterator[Any]:
        """Yield one result per image of a checked collection."""
        jobs = ((X[i : i + 1], describe(X, i), output) for i in range(len(X)))
        has_warned = False
        results = workers.map(Predictor.run, self, jobs, total=len(X), title="Predicting")
        for result, warning in results:
            if warning and not has_warned:
                has_warned = True
                warnings.warn(warning, stacklevel=2)
            yield result

    def run(self, images: Any, name: str, output: Output) -> tuple[Any, str | None]:
        """Process the only image of a collection. Return the result, and any warning to give."""
        layout = self.perception.layout
        image = layout.read(images, 0, name)
        is_given = isinstance(self.perception.class_model.last, Passthrough)
        # Probabilities are checked themselves, and contrast does not depend on the scale.
        is_given &= isinstance(self.perception.features.source, slice)
        warning = None if is_given else layout.range_warning(image, name)
        with naming(name):
            probabilities = self.perception.probabilities(image)
            if output == "probabilities":
                return probabilities, warning
            alone = self.classes[probabilities.argmax(axis=-1)] if output == "comparison" else None
            parse = self._parse(to_costs(probabilities), image)
        if output == "comparison":
            return (alone, parse.labels), warning
        return parse if output == "parse" else parse.labels, warning

    def _parse(self, costs: Array, image: Array) -> Parse:
        return infer_sspn(
            costs,
            self.grammar,
            image=self.perception.edges(image),
            classes=self.classes,
            class_names=self.class_names,
            method=self.method,
            superpixels=self.superpixels,
            spacing=self.perception.spacing,
        )
