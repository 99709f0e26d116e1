site_name: Shardwright
site_description: Scientific data files to weighted, sharded TFRecords, as one Apache Beam job
use_directory_urls: false # So that the site also opens from a folder, without a server.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # No request to a font server.
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [site.css]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Overview: index.md
  - install.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/recipe.md
      - guides/images.md
      - guides/splits-and-weights.md
      - guides/look.md
      - guides/train.md
      - guides/nightly.md
      - guides/scale.md
      - guides/own-code.md
  - Reference:
      - Recipe keys: reference/keys.md
      - reference/commands.md
      - Python calls: reference/python.md
      - Recipes: [recipes.md, layouts.md, joins.md, splits.md, weights.md, expressions.md, loaders.md]
      - Source formats: [arrays.md, tables.md, images.md, formats.md, plugins.md]
      - Using a dataset: [reading.md, tools.md, format.md]
      - Running: [scheduling.md, versions.md, stores.md, clusters.md, pipelines.md, scripts.md]
  - The project:
      - limits.md
      - benchmarks.md
      - architecture.md
      - CHANGELOG.md
