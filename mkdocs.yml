site_name: nbnn
site_description: A neural-network workbench that lives in Jupyter
site_dir: build/site
use_directory_urls: false
strict: true
validation: { omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn }
hooks: [scripts/site_hooks.py]

theme:
  name: material
  font: false # Otherwise each page would fetch fonts.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that a plain file has on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search:
      separator: '[\s\-,.()=]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/site_hooks.py]
            docstring_style: null
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 90
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_source: false

not_in_nav: /tests/

nav:
  - Home: README.md
  - Guides:
      - docs/README.md
      - docs/architecture.md
      - docs/binary.md
      - docs/ecosystem.md
      - docs/explanations.md
      - docs/files.md
      - docs/fine-tuning.md
      - docs/formats.md
      - docs/gpu.md
      - docs/graph.md
      - docs/images.md
      - docs/import-survey.md
      - docs/importing.md
      - docs/inspecting.md
      - docs/install.md
      - docs/jupyterlab.md
      - docs/keras-and-mxnet.md
      - docs/large-data.md
      - docs/layers.md
      - docs/limits.md
      - docs/low-level.md
      - docs/mxnet.md
      - docs/onnx.md
      - docs/own-layers.md
      - docs/own-steps.md
      - docs/performance.md
      - docs/precision.md
      - docs/recipes.md
      - docs/sequences.md
      - docs/steering.md
      - docs/sweeps.md
      - docs/tables.md
      - docs/training.md
      - docs/views.md
  - API:
      - docs/api/README.md
      - docs/api/model.md
      - docs/api/run.md
      - docs/api/layers.md
      - docs/api/ops.md
      - docs/api/training.md
      - docs/api/files.md
      - docs/api/low-level.md
      - docs/api/errors.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
