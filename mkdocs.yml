site_name: safepoint
site_description: Stop, steer and resume LLM agents without losing or repeating work.
use_directory_urls: false # so that site/index.html opens with no server
exclude_docs: |
  _site.py
  __pycache__/
hooks:
  - docs/_site.py
watch: [src, spec, examples, CONTRIBUTING.md]

theme:
  name: material
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Control a run:
      - stopping.md
      - resuming.md
      - steering.md
      - events.md
      - checkpoints.md
      - command-line.md
  - Build an agent:
      - providers.md
      - tools.md
      - mcp.md
      - policies.md
      - steps.md
      - sub-agents.md
      - budgets.md
      - retries.md
      - long-conversations.md
      - messages.md
  - Protect an existing agent:
      - frameworks.md
      - own-loop.md
  - Serve and deploy:
      - serving.md
      - web.md
      - stores.md
      - many-machines.md
      - tracing.md
      - upgrading.md
      - performance.md
  - Test:
      - testing.md
      - testing-runtimes.md
      - scorecard.md
  - Reference:
      - glossary.md
      - guarantees.md
      - reference.md
      - architecture.md
      - Specification: spec/README.md
      - CONTRIBUTING.md

# docs/_site.py brings these in, and links lead to them.
not_in_nav: |
  /spec/
  /models/
  /examples/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            docstring_section_style: list
