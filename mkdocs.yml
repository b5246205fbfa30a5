site_name: bayesbandit
site_description: Bayesian sequential decisions from ordinary NumPyro models
strict: true
theme:
  name: readthedocs
  navigation_depth: 2

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Models:
      - modeling.md
      - bringing.md
      - exact.md
      - sampling.md
      - models.md
  - Actions and policies:
      - policies.md
      - paths.md
      - regions.md
      - slates.md
      - decisions.md
      - planning.md
      - extending.md
  - Studying:
      - simulation.md
      - robustness.md
      - diagnostics.md
      - remedies.md
      - studies.md
      - gallery.md
      - bounds.md
      - online.md
      - clusters.md
  - Serving:
      - live.md
      - deploying.md
      - tables.md
      - offline.md
  - Reference:
      - commands.md
      - files.md
      - store-format.md
      - speed.md
      - architecture.md
      - api.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
