site_name: tonicdp
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
hooks:
  - docs/changelog_page.py
  - docs/gallery.py
nav:
  - Home: index.md
  - Start here:
      - install.md
      - tutorial.md
      - concepts.md
      - from-tonic.md
      - from-spikingjelly.md
      - changelog.md
  - Spiking and vision:
      - recipes.md
      - spiking.md
      - detection-and-flow.md
      - scoring.md
  - Your own data:
      - own-recordings.md
      - long-recordings.md
      - live.md
      - pictures.md
      - writing.md
  - Training:
      - experiments.md
      - frameworks.md
      - fast.md
      - caching.md
      - clusters.md
      - remote.md
      - saving.md
  - Extending:
      - extending.md
      - adding-a-dataset.md
      - architecture.md
  - Reference:
      - datasets.md
      - downloads.md
      - formats.md
      - transforms.md
      - gallery.md
      - loading.md
      - api.md
      - performance.md
      - tested.md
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
