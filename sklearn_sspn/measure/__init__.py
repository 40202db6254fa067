"""Measure objects and classes, in physical units where the size of a pixel is known.

Tables are dicts of columns, which ``pandas.DataFrame`` takes as they are.
"""

from sklearn_sspn.measure._tables import class_areas, object_table

__all__ = ["class_areas", "object_table"]
