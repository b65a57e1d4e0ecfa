site_name: pl_negsym
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
exclude_docs: |
  tools/
  records/
markdown_extensions:
  - pymdownx.arithmatex:
      generic: true
extra_javascript:
  - https://cdn.jsdelivr.net/npm/mathjax@3/es5/tex-mml-chtml.js
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: true
            show_source: false
            merge_init_into_class: true
            heading_level: 3
nav:
  - index.md
  - tutorial.md
  - Tasks:
      - data.md
      - training.md
      - saving.md
      - backends.md
      - noise.md
      - hardware.md
      - own-circuits.md
      - audit.md
      - classifier.md
      - born-machine.md
      - bayesian-networks.md
      - meta-learning.md
  - Background:
      - theory.md
      - results.md
      - results-bayes.md
      - performance.md
      - pitfalls.md
      - migrating.md
  - api.md
  - architecture.md
