name: sklearn-sspn
display_name: SSPN
categories: [Annotation, Segmentation]
contributions:
  commands:
    - id: sklearn-sspn.paint
      title: Paint and segment
      python_name: sklearn_sspn._napari._widget:PaintWidget
  widgets:
    - command: sklearn-sspn.paint
      display_name: Paint and segment
