"""The tools that users would otherwise pick, rebuilt from their descriptions.

Each is a function from a split to a function that labels one image.
"""

import itertools
import time

import numpy as np
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from skimage.transform import resize
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

from benchmarks.tasks import Split

ILASTIK_SIGMAS = (0.7, 1.0, 1.6, 3.5, 5.0, 10.0)
# Twice what our own fit may take.
UNET_SECONDS = 40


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


def unet(split: Split):
    """Train a small U-Net from scratch on augmented crops. It is told which tasks are upright."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    rng, images = np.random.default_rng(0), [_channels(image) for image in split.X_train]
    pixels = np.concatenate([image.reshape(-1, image.shape[-1]) for image in images])
    mean, spread = pixels.mean(axis=0), pixels.std(axis=0)
    counts = np.bincount(np.concatenate([mask[mask >= 0] for mask in split.y_train]))
    widths = [len(mean), 8, 16, 32, 64]

    def block(n_in, n_out):
        parts = (
            (nn.Conv2d(n, n_out, 3, padding=1), nn.BatchNorm2d(n_out), nn.ReLU())
            for n in (n_in, n_out)
        )
        return nn.Sequential(*itertools.chain(*parts))

    down = nn.ModuleList(itertools.starmap(block, itertools.pairwise(widths)))
    up = nn.ModuleList(block(a + b, b) for a, b in itertools.pairwise(widths[:0:-1]))
    net = nn.ModuleList([down, up, nn.Conv2d(widths[1], len(counts), 1)])
    net.to(memory_format=torch.channels_last)

    def forward(batch):
        skips = [down[0](torch.from_numpy((batch - mean) / spread).permute(0, 3, 1, 2))]
        for layer in down[1:]:
            skips.append(layer(nn.functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for layer in up:
            x = layer(
                torch.cat([nn.functional.interpolate(x, skips[-1].shape[2:]), skips.pop()], 1)
            )
        return net[2](x)

    def crop(side=96):
        i, zoom = rng.integers(len(images)), np.exp(rng.uniform(-0.25, 0.25))
        spans = []
        for length, may_flip in zip(images[i].shape, (not split.is_upright, True), strict=False):
            along = rng.uniform(0, max(length - side * zoom, 0)) + zoom * np.arange(side)
            spans.append(
                along.astype(int).clip(0, length - 1)[
                    :: -1 if may_flip and rng.random() < 0.5 else 1
                ]
            )
        image, mask = images[i][np.ix_(*spans)], split.y_train[i][np.ix_(*spans)]
        if not split.is_upright and rng.random() < 0.5:
            image, mask = image.swapaxes(0, 1), mask.T
        gain, offset = rng.normal(0, 0.2, 2)
        return (image - mean) * np.exp(gain) + mean + offset * spread, mask

    weights = torch.tensor(np.maximum(counts, 1) ** -0.25, dtype=torch.float32)
    optimiser, start = torch.optim.AdamW(net.parameters(), weight_decay=0.01), time.process_time()
    while (done := (time.process_time() - start) / UNET_SECONDS) < 1:
        optimiser.param_groups[0]["lr"] = 1e-2 * min(done / 0.1 + 0.02, (1 - done) / 0.9)
        batch, masks = zip(*(crop() for _ in range(4)), strict=True)
        targets = torch.from_numpy(np.array(masks, np.int64))
        if (targets >= 0).any():
            scores = forward(np.array(batch, np.float32))
            optimiser.zero_grad()
            nn.functional.cross_entropy(scores, targets, weights, ignore_index=-1).backward()
            optimiser.step()
    net.eval()

    def predict(image):
        with torch.no_grad():
            return forward(_channels(image)[None])[0].argmax(0).numpy()

    return predict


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
