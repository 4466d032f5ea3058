site_name: tonicdp
exclude_docs: |
  *.py
  __pycache__/
hooks:
  - docs/gallery.py
nav:
  - Home: index.md
  - Tutorial:
      - install.md
      - tutorial.md
  - How-to guides:
      - recipes.md
      - spiking.md
      - own-recordings.md
      - detection-and-flow.md
      - rvt-folders.md
      - scoring.md
      - live.md
      - remote.md
      - fast.md
      - clusters.md
      - from-tonic.md
      - from-spikingjelly.md
      - frameworks.md
      - experiments.md
      - pictures.md
      - writing.md
      - editing.md
      - adding-a-dataset.md
      - extending.md
  - Reference:
      - datasets.md
      - transforms.md
      - gallery.md
      - published-code.md
      - loading.md
      - caching.md
      - saving.md
      - formats.md
      - long-recordings.md
      - downloads.md
      - api.md
  - Explanation:
      - concepts.md
      - performance.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            extensions: [docs/fence_examples.py]
            filters: ["!^_"]
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
