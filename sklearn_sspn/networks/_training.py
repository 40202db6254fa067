"""Train a network's weights on crops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sklearn_sspn._data import IGNORED
from sklearn_sspn._utils import Array, report_progress
from sklearn_sspn.networks._crops import Cropper
from sklearn_sspn.networks._layers import ENCODER, Weights, forward, import_torch

# The peak learning rates, and the share of the steps that it takes to reach them.
_RATE, _PRETRAINED_RATE, _WARM_UP = 8e-3, 3e-4, 0.08
_LONGEST_GRADIENT = 3.0
# The weight of the activation penalty, for each pixel of a batch.
_PENALTY = 3.0


@dataclass(frozen=True)
class UNetTrainer:
    """Minimises the cross-entropy, in which classes have `loss_weights`, and the Dice loss."""

    loss_weights: Array
    is_pretrained: bool
    device: str
    seed: int
    verbose: int

    def train(self, weights: Weights, cropper: Cropper, n_steps: int, title: str) -> Weights:
        """Return new weights, after steps of AdamW at a rate that rises and then falls to zero."""
        torch = import_torch()
        tensors = {name: torch.tensor(x, device=self.device) for name, x in weights.items()}
        # A pretrained encoder learns slowly and keeps its statistics, since a few crops would make
        # it forget what it knows.
        known = ENCODER if self.is_pretrained else ()
        groups: dict[float, list[Any]] = {}
        for name, tensor in tensors.items():
            if "running" not in name:
                is_known = name.split(".")[0] in known
                groups.setdefault(_PRETRAINED_RATE if is_known else _RATE, []).append(tensor)
        parameters = [tensor.requires_grad_() for group in groups.values() for tensor in group]
        is_cpu = torch.device(self.device).type == "cpu"
        optimiser = torch.optim.AdamW(
            [{"params": x} for x in groups.values()], fused=is_cpu or None
        )
        loss_weights = torch.tensor(self.loss_weights, dtype=torch.float32, device=self.device)
        # Where the processor has instructions for bfloat16, that takes a third less time.
        is_brief = is_cpu and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
        rng = np.random.default_rng([self.seed, n_steps, cropper.held_out is None])
        steps = tqdm(cropper.centres(n_steps, rng), title, disable=not self.verbose)
        with torch.enable_grad(), steps:
            for step, centres in enumerate(steps):
                report_progress(title, step, n_steps)
                batch = (x.to(self.device) for x in cropper.batch(centres, rng))
                pixels, position, classes, spurious = batch
                with torch.autocast("cpu", torch.bfloat16, enabled=is_brief):
                    outputs = forward(tensors, pixels, position, min(10 / n_steps, 0.5), known)
                loss = _loss(outputs.scores.float(), classes, loss_weights)
                if spurious.any():
                    penalty = activation_penalty(outputs.activations, spurious)
                    loss = loss + _PENALTY * penalty / spurious.numel()
                optimiser.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, _LONGEST_GRADIENT)
                done = step / n_steps
                height = min((done + 1 / n_steps) / _WARM_UP, (1 - done) / (1 - _WARM_UP))
                for group, rate in zip(optimiser.param_groups, groups, strict=True):
                    group["lr"] = rate * height
                optimiser.step()
        report_progress(title, n_steps, n_steps)
        return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _loss(scores: Any, classes: Any, loss_weights: Any) -> Any:
    """Add the weighted cross-entropy and the Dice loss, both of the labelled pixels."""
    import torch

    # Torch's softmax is slow along a short last axis.
    logs = scores.transpose(0, 1).flatten(1).contiguous().log_softmax(0)
    classes = classes.flatten()
    truth = (classes == torch.arange(len(logs), device=classes.device)[:, None]).float()
    counts, probabilities = truth.sum(1), logs.exp() * (classes != IGNORED)
    entropy = -((logs * truth).sum(1) @ loss_weights) / (counts @ loss_weights).clamp(min=1e-12)
    dice = (2 * (probabilities * truth).sum(1) + 1) / (probabilities.sum(1) + counts + 1)
    return entropy + ((1 - dice) * (counts > 0)).sum() / (counts > 0).sum().clamp(min=1)


def activation_penalty(activations: list[Any], spurious: Any) -> Any:
    """Return the Targeted Activation Penalty: how active the layers are where marks lie.

    The marks are widened by a pixel, and averaged over each layer's cells.
    """
    from torch.nn import functional

    widened = functional.max_pool2d(spurious, 3, 1, 1)
    terms = [
        functional.avg_pool2d(widened, widened.shape[-1] // x.shape[-1]) * x.sum(1, keepdim=True)
        for x in activations
    ]
    return sum(term.sum() for term in terms) / len(terms)
