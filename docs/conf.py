"""Sphinx settings. Neither the build nor the built pages use the network."""

import re
from importlib.metadata import version as installed_version

project = "sklearn-sspn"
release = version = installed_version(project)

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.intersphinx",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "literal"
# Curled quotes would misspell the values of parameters.
smartquotes = False
toc_object_entries_show_parents = "hide"

# Docstrings state the types in words.
autodoc_typehints = "none"
numpydoc_class_members_toctree = False
numpydoc_show_class_members = False

# The docstrings that we inherit refer to scikit-learn's guide; this file lists those targets.
# To see them: python -m sphinx.ext.intersphinx docs/sklearn.inv
intersphinx_mapping = {"sklearn": ("https://scikit-learn.org/stable/", "sklearn.inv")}

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "within_subsection_order": "FileNameSortKey",
    "backreferences_dir": "generated/backreferences",
    "doc_module": ("sklearn_sspn",),
    "reference_url": {"sklearn_sspn": None},
    # Only what an example prints is shown.
    "capture_repr": (),
    "download_all_examples": False,
    "remove_config_comments": True,
    "thumbnail_size": (560, 260),
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_static_path = ["_static"]
html_css_files = ["custom.css"]
html_show_copyright = False
html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 6}
html_sidebars = {"benchmarks": [], "paper": [], "contributing": []}


def _escape_stars(app, what, name, obj, options, lines):
    """Keep the star of a shape such as (*spatial, n_classes) from opening an emphasis."""
    for i, line in enumerate(lines):
        if "``" not in line:
            lines[i] = re.sub(r"(?<=[( ])\*(?=(spatial|shape)[,)])", r"\\*", line)


def setup(app):
    """Add the hook after numpydoc's."""
    app.connect("autodoc-process-docstring", _escape_stars, priority=600)
