"""The format of saved models.

Each kind of object is a component, with a version and explicit functions that write and read its
fields. Those fields, and no class's attributes or module's constants, are the format.
"""

from sklearn_sspn._persist._archive import is_model_file, read_archive, write_archive
