"""The tools that users would otherwise pick, rebuilt from their descriptions.

Each is a function from a split to a function that labels one image.
"""

import time
from itertools import islice

import numpy as np
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from skimage.transform import resize
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from benchmarks.tasks import Split

ILASTIK_SIGMAS = (0.7, 1.0, 1.6, 3.5, 5.0, 10.0)
# About as long as a fit with our own network takes.
UNET_SECONDS = 120


def _channels(image):
    return np.atleast_3d(image).astype(np.float32)


def _pixel_classifier(split: Split, features, classifier, n_pixels: int):
    rng, rows, targets = np.random.default_rng(0), [], []
    for image, mask in zip(split.X_train, split.y_train, strict=True):
        labelled = rng.permutation(np.flatnonzero(mask != -1))[: n_pixels // len(split.X_train)]
        rows.append(features(image).reshape(mask.size, -1)[labelled])
        targets.append(mask.ravel()[labelled])
    classifier.fit(np.concatenate(rows), np.concatenate(targets))

    def predict(image):
        stack = features(image)
        return classifier.predict(stack.reshape(-1, stack.shape[-1])).reshape(stack.shape[:-1])

    return predict


def scikit_image(split: Split):
    """Train as scikit-image's gallery example does."""

    def features(image):
        options = {"sigma_min": 1, "sigma_max": 16, "channel_axis": -1, "workers": 1}
        return multiscale_basic_features(_channels(image), **options)

    classifier = RandomForestClassifier(50, max_depth=10, max_samples=0.05, random_state=0)
    return _pixel_classifier(split, features, classifier, 150_000)


def forest(split: Split):
    """Train 100 full trees on all of ilastik's filters."""

    def eigenvalues(a, b, c):
        root = np.sqrt((a - c) ** 2 + 4 * b * b)
        return [(a + c + root) / 2, (a + c - root) / 2]

    def features(image):
        blur, planes = ndimage.gaussian_filter, []
        for plane in np.moveaxis(_channels(image), -1, 0):
            planes.append(blur(plane, 0.3))
            for sigma in ILASTIK_SIGMAS:
                smooth = blur(plane, sigma)
                dy, dx = np.gradient(smooth)
                (yy, xy), xx = np.gradient(dy), np.gradient(dx, axis=1)
                tensor = (blur(part, sigma / 2) for part in (dy * dy, dy * dx, dx * dx))
                planes += [smooth, yy + xx, np.hypot(dy, dx), smooth - blur(plane, 0.66 * sigma)]
                planes += eigenvalues(yy, xy, xx) + eigenvalues(*tensor)
        return np.stack(planes, axis=-1)

    return _pixel_classifier(split, features, RandomForestClassifier(100, random_state=0), 24_000)


def dino_boosting(split: Split):
    """Boost trees on DINOv2's patch tokens and the colours, as convpaint does."""
    import torch
    from transformers import AutoModel

    backbone = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    low, high = np.quantile(np.concatenate([np.ravel(x) for x in split.X_train]), [0.001, 0.999])

    def features(image):
        image = _channels(image)
        rgb = np.broadcast_to(((image - low) / (high - low)).clip(0, 1), (*image.shape[:2], 3))
        patches = [round(1.4 * side / 14) for side in image.shape[:2]]
        rgb = (resize(rgb, [14 * n for n in patches]) - (0.485, 0.456, 0.406)) / (
            0.229,
            0.224,
            0.225,
        )
        with torch.no_grad():
            tokens = backbone(torch.tensor(rgb.T.swapaxes(1, 2)[None], dtype=torch.float32))[0]
            grid = tokens[0, 1:].T.reshape(1, -1, *patches)
            fine = torch.nn.functional.interpolate(grid, image.shape[:2], mode="bilinear")
        return np.concatenate([fine[0].permute(1, 2, 0).numpy(), image], axis=-1)

    classifier = HistGradientBoostingClassifier(max_depth=6, max_bins=63, random_state=0)
    return _pixel_classifier(split, features, classifier, 24_000)


def unet(split: Split, seconds: float = UNET_SECONDS, normalize: bool | None = None):
    """Train a U-Net on a pretrained ResNet-18 for some `seconds` of CPU, and use it alone.

    It has the layers and the loss of our own network, and an ordinary recipe: AdamW on all weights,
    and crops that are zoomed, turned and exposed anew. It is told which tasks are upright or must
    not be mirrored, and whether to normalise each image: by default, grey ones.
    """
    import torch

    from sklearn_sspn.features._internal import Maps
    from sklearn_sspn.networks import UNet, _layers, _model, _training

    images = [_channels(image) for image in split.X_train]
    n_channels = images[0].shape[-1]
    pixels = np.concatenate([image.reshape(-1, n_channels) for image in images])

    def standardised(image):
        is_own = n_channels == 1 if normalize is None else normalize
        rows = image.reshape(-1, n_channels) if is_own else pixels[::7]
        return ((image - rows.mean(axis=0)) / rows.std(axis=0)).astype(np.float32)

    labels = np.concatenate([y[y >= 0] for y in split.y_train])
    classes, counts = np.unique(labels, return_counts=True)
    masks = [np.where(y >= 0, np.searchsorted(classes, y), -1) for y in split.y_train]
    crops = _crops(list(map(standardised, images)), masks, split)
    encoder = _layers.load_encoder(UNet().encoder)
    weights = _layers.initial_weights(encoder, 1, n_channels, np.ones(len(classes)), 0)
    tensors = {name: torch.from_numpy(x) for name, x in weights.items()}
    learned = {name: x.requires_grad_() for name, x in tensors.items() if "running" not in name}
    rates = {1.5e-3: [], 8e-3: []}
    for name, tensor in learned.items():
        rates[1.5e-3 if name in encoder else 8e-3].append(tensor)
    optimiser = torch.optim.AdamW([{"params": x} for x in rates.values()], fused=True)
    loss_weights = torch.tensor(counts**-0.25, dtype=torch.float32)
    start = time.process_time()
    while (done := (time.process_time() - start) / seconds) < 1:
        x, position, y = map(torch.stack, zip(*islice(crops, 4), strict=True))
        with torch.autocast("cpu", torch.bfloat16, torch.cpu._is_avx512_bf16_supported()):
            x = x.contiguous(memory_format=torch.channels_last)
            scores = _layers.forward(tensors, x, position, 0.05).scores
        optimiser.zero_grad()
        _training._loss(scores.float(), y, loss_weights).backward()
        torch.nn.utils.clip_grad_norm_(learned.values(), 3)
        for group, rate in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = rate * min(done / 0.08, (1 - done) / 0.92)
        optimiser.step()
    # The optimiser has changed `weights` in place.
    plain = np.arange(n_channels), np.zeros(n_channels), np.ones(n_channels), None, 0, 1, 1
    odds = np.ones(len(classes))
    network = _model.Network(_model.NetworkInput(*plain), weights, odds, split.is_upright)

    def predict(image):
        maps = Maps(image.shape[:2], (), image=standardised(_channels(image)))
        return classes[network.exact_costs(maps, None).argmin(axis=-1)]

    return predict


def _crops(images: list, masks: list, split: Split):
    """Yield the pixels, position and labels of 128x128 crops. A third lie near a random class."""
    import torch
    from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

    from sklearn_sspn.networks._model import position_planes

    rng = np.random.default_rng(0)
    places = np.concatenate([np.insert(np.argwhere(y >= 0), 0, i, 1) for i, y in enumerate(masks)])
    labels = np.concatenate([y[y >= 0] for y in masks])
    by_class = [places[labels == k] for k in np.unique(labels)]
    images = [torch.from_numpy(x).permute(2, 0, 1)[None] for x in images]
    masks = [torch.from_numpy(y + 1).float()[None, None] for y in masks]
    while True:
        among = by_class[rng.integers(len(by_class))] if rng.random() < 1 / 3 else places
        i, *centre = among[rng.integers(len(among))]
        shape = np.array(masks[i].shape[2:])
        inset = np.minimum(51, shape / 2)
        centre = np.clip(centre + rng.uniform(-32, 32, 2), inset, shape - inset)
        angle = np.radians(rng.uniform(-1, 1) * (7 if split.is_upright else 180))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        turn[:, 0] *= rng.choice([-1, 1]) if split.may_mirror else 1
        matrix = np.c_[128 * 1.35 ** rng.uniform(-1, 1) * turn, (2 * centre - shape)[::-1]]
        matrix = torch.tensor(matrix / shape[::-1, None], dtype=torch.float32)
        grid = affine_grid(matrix[None], (1, 1, 128, 128), align_corners=False)
        gain, offset = rng.normal(0, 0.2, 2)
        x = grid_sample(images[i] * np.exp(gain) + offset, grid, align_corners=False)
        y = grid_sample(masks[i], grid, "nearest", align_corners=False).long() - 1
        columns, rows = (avg_pool2d(grid[0].permute(2, 0, 1), 16).numpy() + 1) / 2
        position = torch.from_numpy(position_planes(rows, columns) * split.is_upright)
        yield x[0], position.permute(2, 0, 1), y[0, 0]


def dense_crf(probabilities: list, split: Split, score):
    """Return pydensecrf2 on the test images' `probabilities`, as a function of their numbers.

    Its weights and its preference for rare classes are tuned on half of those very images, to
    maximise ``score(numbers, class_numbers)``, which favours it.
    """
    from pydensecrf.densecrf import DenseCRF2D

    prior = np.mean([p.mean(axis=(0, 1)) for p in probabilities], axis=0) + 1e-6

    def run(i, power, smooth, bilateral):
        height, width, n_classes = probabilities[i].shape
        costs = -np.log(np.maximum(probabilities[i], 1e-6) / prior**power)
        if not smooth and not bilateral:
            return costs.argmin(axis=-1)
        crf = DenseCRF2D(width, height, n_classes)
        crf.setUnaryEnergy(np.ascontiguousarray(costs.reshape(-1, n_classes).T, np.float32))
        crf.addPairwiseGaussian(sxy=2, compat=smooth)
        if bilateral:
            colours = np.broadcast_to(np.atleast_3d(split.X_test[i]), (height, width, 3))
            crf.addPairwiseBilateral(30, 13, np.array(colours, np.uint8, order="C"), bilateral)
        return np.argmax(crf.inference(5), axis=0).reshape(height, width)

    def best(settings, numbers):
        return max(settings, key=lambda own: score(numbers, [run(i, *own) for i in numbers]))

    some = range(0, len(probabilities), 2)
    power, *_ = best([(power, 0, 0) for power in (0, 0.15, 0.3, 0.5)], some)
    chosen = best([(power, *pair) for pair in ((1, 0), (3, 0), (1, 1), (3, 4))], some)
    return lambda i: run(i, *chosen)


PEERS = {"scikit-image": scikit_image, "forest": forest, "unet": unet, "dino": dino_boosting}
