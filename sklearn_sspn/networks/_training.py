"""Train a network's weights on crops."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sklearn_sspn._data import IGNORED
from sklearn_sspn._utils import Array, report_progress
from sklearn_sspn.networks._crops import Cropper
from sklearn_sspn.networks._layers import ENCODER, Weights, forward, import_torch

# The peak learning rates of AdamW and Muon, and the share of the steps that it takes to reach them.
_RATE, _PRETRAINED_RATE, _MUON_RATE, _WARM_UP = 1.6e-2, 3e-4, 2e-2, 0.08
# The layers that read the input or give the scores. Muon does not suit those.
_OUTER_LAYERS = ("conv1", "fine", "position", "head")
_LONGEST_GRADIENT = 3.0
# The weight of the activation penalty, for each pixel of a batch, and the maps that it covers. The
# cells of coarser maps hold the objects beside a mark too.
_PENALTY, _PENALISED_MAPS = 1.0, 3


@dataclass(frozen=True)
class UNetTrainer:
    """Minimises the cross-entropy, in which classes have `loss_weights`, and the Dice loss."""

    loss_weights: Array
    is_pretrained: bool
    device: str
    seed: int
    verbose: int

    def train(self, weights: Weights, cropper: Cropper, n_steps: int, title: str) -> Weights:
        """Return new weights, after steps at a rate that rises and then falls to zero."""
        torch = import_torch()
        tensors = {name: torch.tensor(x, device=self.device) for name, x in weights.items()}
        # A pretrained encoder learns slowly and keeps its statistics, since a few crops would make
        # it forget what it knows.
        known = ENCODER if self.is_pretrained else ()
        groups: dict[float, list[Any]] = {}
        kernels = []
        learned = {name: x.requires_grad_() for name, x in tensors.items() if "running" not in name}
        for name, tensor in learned.items():
            part = name.split(".")[0]
            if tensor.ndim == 4 and part not in known + _OUTER_LAYERS:
                kernels.append(tensor)
            else:
                groups.setdefault(_PRETRAINED_RATE if part in known else _RATE, []).append(tensor)
        muon = Muon(kernels)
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
                    penalty = activation_penalty(outputs.activations[:_PENALISED_MAPS], spurious)
                    loss = loss + _PENALTY * penalty / spurious.numel()
                optimiser.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(learned.values(), _LONGEST_GRADIENT)
                done = step / n_steps
                height = min((done + 1 / n_steps) / _WARM_UP, (1 - done) / (1 - _WARM_UP))
                for group, rate in zip(optimiser.param_groups, groups, strict=True):
                    group["lr"] = rate * height
                optimiser.step()
                muon.step(_MUON_RATE * height)
        report_progress(title, n_steps, n_steps)
        return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


class Muon:
    """Steps along the orthogonalised momentum of each kernel (Jordan et al., 2024).

    New layers learn in fewer steps than with AdamW. Torch's own class takes only matrices, and
    computes in bfloat16, which is slow on most processors.
    """

    def __init__(self, kernels: list[Any]) -> None:
        self.kernels = kernels
        self.momenta = [kernel.new_zeros(kernel.shape) for kernel in kernels]

    def step(self, rate: float) -> None:
        """Move the kernels, and clear their gradients."""
        for kernel, momentum in zip(self.kernels, self.momenta, strict=True):
            momentum.lerp_(kernel.grad, 0.1)
            x = kernel.grad.lerp(momentum, 0.9).flatten(1)
            x /= x.norm() + 1e-7
            # These Newton-Schulz iterations bring the singular values near to 1.
            for _ in range(4):
                gram = x @ x.T
                x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
            kernel.detach().sub_(x.view_as(kernel), alpha=rate)
            kernel.grad = None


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
