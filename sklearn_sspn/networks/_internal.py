"""What ``networks`` offers the rest of the package, beside its public names."""

from sklearn_sspn.networks._model import Mixture, Network, NetworkInput
