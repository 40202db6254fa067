"""The napari plugin, and the window of ``sspn label``.

``_store`` keeps the strokes on disk. ``_worker`` learns from them in processes that ``_process``
starts, and ``_session`` joins the two with threads. None of these imports Qt. ``_canvas`` has
napari's layers, and the remaining modules have the controls. Only ``_worker`` imports scikit-learn
or calls kernels.
"""

from pathlib import Path


def run(path: Path) -> None:
    """Open a window on a folder or an image, and return when it is closed."""
    import napari

    from sklearn_sspn._napari._store import Store

    store = Store.open(path)  # before the window, so that an error reaches the terminal

    from sklearn_sspn._napari._widget import dock

    viewer = napari.Viewer(title="sspn label")
    dock(viewer, store)
    napari.run()
