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

extra_css: [docs/site.css]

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
      - Start here:
          - docs/install.md
          - docs/coming-from.md
          - docs/layers.md
          - docs/importing.md
          - docs/training.md
          - docs/steering.md
          - docs/files.md
      - Your data:
          - docs/tables.md
          - docs/images.md
          - docs/sequences.md
          - docs/large-data.md
      - In the notebook:
          - docs/graph.md
          - docs/views.md
          - docs/explanations.md
          - docs/jupyterlab.md
      - Going further:
          - docs/fine-tuning.md
          - docs/recipes.md
          - docs/sweeps.md
          - docs/cluster.md
          - docs/own-layers.md
          - docs/own-steps.md
          - docs/binary.md
          - docs/precision.md
          - docs/gpu.md
      - With other tools:
          - docs/ecosystem.md
          - docs/onnx.md
          - docs/mxnet.md
          - docs/low-level.md
  - Reference:
      - docs/limits.md
      - docs/performance.md
      - Models:
          - Layers: docs/reference/layers.md
          - Your own layers: docs/reference/own-layers.md
          - Editing and inspecting: docs/reference/editing.md
          - Binary networks: docs/reference/binary.md
      - Training:
          - Fitting and evaluating: docs/reference/training.md
          - Optimizers and losses: docs/reference/optimizers.md
          - Runs: docs/reference/runs.md
          - Your own step: docs/reference/own-steps.md
          - Sweeps: docs/reference/sweeps.md
      - Data:
          - Tables: docs/reference/tables.md
          - Images: docs/reference/images.md
          - Sequences: docs/reference/sequences.md
          - Large data: docs/reference/large-data.md
      - The notebook:
          - Views: docs/reference/views.md
          - The graph: docs/reference/graph.md
          - The extension: docs/reference/jupyterlab.md
      - Files:
          - Saving and loading: docs/reference/files.md
          - File formats: docs/formats.md
          - Importing: docs/reference/importing.md
          - Survey of imports: docs/import-survey.md
          - ONNX: docs/reference/onnx.md
      - Other tools:
          - Keras: docs/reference/keras.md
          - MXNet: docs/reference/mxnet.md
          - Module and CachedOp: docs/reference/low-level.md
          - Estimators and loggers: docs/reference/ecosystem.md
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
      - docs/architecture.md
