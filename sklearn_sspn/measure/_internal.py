"""What ``measure`` offers the rest of the package, beside its public names."""

from sklearn_sspn.measure._finding import ObjectFinder, Tables
