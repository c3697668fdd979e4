site_name: fedsys
site_description: Federated spiking and semantic learning for edge devices, on Flower
strict: true
use_directory_urls: false # so that the built site also opens from the disk
hooks: [docs/site_pages.py, docs/site_search.py]
exclude_docs: |
  *.py
  __pycache__/
  /site_search.js
watch: [README.md, CHANGELOG.md]

theme:
  name: material
  font: false # they would come from the network
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
not_in_nav: /source/

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search:
      # Also at dots and underscores, so that "kappa" finds strategy.kappa.
      separator: '[\s\-_.,:=/`()\[\]"]+'
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false
            show_labels: false
            merge_init_into_class: true
            filters: public
            docstring_style: null

nav:
  - Learn:
      - About fedsys: index.md
      - tutorial.md
      - concepts.md
  - Run experiments:
      - platforms.md
      - running.md
      - Resuming, sweeps and reports: studies.md
  - Bring your own:
      - data.md
      - tables.md
      - segmentation.md
      - pretrained.md
      - extending.md
  - Choose a method:
      - algorithms.md
      - personalisation.md
      - timing.md
      - spiking.md
  - Protect a model:
      - privacy.md
      - byzantine.md
      - audit.md
      - backdoors.md
  - Use real devices:
      - deployment.md
      - export.md
      - watching.md
  - Look up:
      - settings.md
      - tasks.md
      - api.md
      - Changelog: source/CHANGELOG.md
  - Understand:
      - traffic-signs.md
      - xsfl.md
      - claims.md
      - recipes.md
      - performance.md
      - architecture.md
      - contributing.md
