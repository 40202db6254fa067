"""Convolutional networks, which learn shapes. Fitting and predicting need the ``deep`` extra."""

from sklearn_sspn.networks._unet import UNet

__all__ = ["UNet"]
