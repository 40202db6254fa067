"""Measure objects and classes, in physical units where those are known, and track objects.

Tables are dicts of columns, which ``pandas.DataFrame`` takes as they are.
"""

from sklearn_sspn.measure._tables import class_areas, object_table
from sklearn_sspn.measure._tracking import track_objects

__all__ = ["class_areas", "object_table", "track_objects"]
