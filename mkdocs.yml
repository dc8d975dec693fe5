site_name: KubeRL
site_description: Reinforcement learning on Kubernetes from one YAML file.
site_dir: .cache/site
# With this, the site also works when its files are opened in a browser, with no server.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from a CDN.
  navigation_depth: 2
extra_css: [style.css]
hooks: [docs/repository_links.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md]

# `--strict` turns each of these warnings into a failure.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Getting started:
      - getting-started/install.md
      - getting-started/quick-start.md
  - Concepts:
      - concepts/how-it-works.md
      - concepts/algorithms.md
      - concepts/architecture.md
  - Guides:
      - guides/training.md
      - guides/client.md
      - guides/environments.md
      - guides/robots.md
      - guides/games.md
      - guides/datasets.md
      - guides/own-algorithm.md
      - guides/troubleshooting.md
      - guides/page.md
      - guides/results.md
      - guides/tuning.md
      - guides/deploying.md
      - guides/storage.md
      - guides/gpus.md
      - guides/simulators.md
      - guides/images.md
      - guides/scaling.md
      - guides/converting.md
  - Operations:
      - operations/cluster.md
      - operations/platforms.md
      - operations/operating.md
      - operations/queues.md
      - operations/failures.md
      - operations/testing-clusters.md
      - operations/testing-gpus.md
      - operations/releasing.md
  - Reference:
      - reference/commands.md
      - reference/job-reference.md
      - reference/experiment-reference.md
      - reference/metrics.md
      - reference/benchmarks.md
      - reference/returns.md
  - Project:
      - contributing.md
      - changelog.md
