"""Taking a pipeline apart."""

from typing import Any

from sklearn.pipeline import Pipeline


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers before a model's last step, and that step, however they nest."""
    steps = []
    while isinstance(model, Pipeline):
        *before, model = (step for _, step in model.steps)
        steps += [step for step in before if step not in (None, "passthrough")]
    return steps, model
