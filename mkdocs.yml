site_name: realgap
site_dir: build/site
strict: true
use_directory_urls: false  # The pages then open from a folder too, though search needs a server.
exclude_docs: "*.py"
hooks: [docs/site.py]  # The front page and the order of pages are the README's.
theme:
  name: material
  font: false  # It would be fetched from the network.
  features: [content.code.copy, navigation.sections, search.highlight]
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
