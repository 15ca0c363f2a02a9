site_name: pyg_spectral
theme: readthedocs
nav:
  - index.md
  - install.md
  - layers.md
  - transforms.md
  - preprocessing.md
  - your-data.md
  - surveys.md
  - videos.md
  - your-model.md
  - files.md
  - training.md
  - gpu.md
  - analysis.md
  - results.md
  - performance.md
  - papers.md
  - api.md
  - contributing.md
validation:
  omitted_files: warn
  anchors: warn
exclude_docs: docstrings.py
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            filters: ["!^_", "!^(message|aggregate|reset_parameters|extra_repr)$"]
            docstring_options: { warnings: false }
            extensions: [docs/docstrings.py:ToMarkdown]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
