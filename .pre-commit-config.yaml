repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, through tox
        entry: tox run -e lint
        language: python
        additional_dependencies: [tox]
        types: [python]
        pass_filenames: false
      - id: types
        name: mypy, through tox
        entry: tox run -e types
        language: python
        additional_dependencies: [tox]
        files: ^sklearn_sspn/
        pass_filenames: false
