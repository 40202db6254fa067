"""Find the estimator inside pipelines and searches."""

from typing import Any


def unwrap(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers before a model's last step, and that step, however they nest.

    A fitted search stands for its best estimator.
    """
    from sklearn.pipeline import Pipeline  # slow to import

    steps = []
    while True:
        if isinstance(model, Pipeline):
            *before, model = (step for _, step in model.steps)
            steps += [step for step in before if step not in (None, "passthrough")]
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            return steps, model
