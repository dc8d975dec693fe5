# Publishes a tagged version. docs/operations/releasing.md lists the repository's settings that it reads.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    name: Check the tag and the settings
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      version: ${{ steps.names.outputs.version }}
      registry: ${{ steps.names.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        env:
          REGISTRY_HOST: ${{ vars.REGISTRY_HOST }}
          CAN_LOG_IN: ${{ vars.REGISTRY_USES_GITHUB_TOKEN == 'true' || (secrets.REGISTRY_USERNAME != '' && secrets.REGISTRY_PASSWORD != '') }}
        run: |
          refuse() { echo "::error::$1"; exit 1; }
          version=$(make --silent version)
          test "$GITHUB_REF_NAME" = "v$version" || refuse "The tag is $GITHUB_REF_NAME, but the code is $version. Tag it v$version."
          test -n "$REGISTRY_HOST" || refuse "Set the repository's variable REGISTRY_HOST to the registry's host name."
          test "$CAN_LOG_IN" = true ||
            refuse "Set the secrets REGISTRY_USERNAME and REGISTRY_PASSWORD, or the variable REGISTRY_USES_GITHUB_TOKEN."
          echo "version=$version" >> "$GITHUB_OUTPUT"
          # An image's name must be in lower case, and an owner's need not be.
          echo "registry=$REGISTRY_HOST/${GITHUB_REPOSITORY_OWNER,,}" >> "$GITHUB_OUTPUT"

  test:
    needs: check
    uses: ./.github/workflows/test.yaml

  images:
    name: Publish ${{ matrix.target }}
    needs: [check, test]
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        include:
          - {target: operator, platforms: "linux/amd64,linux/arm64"}
          - {target: trainer, platforms: "linux/amd64,linux/arm64"}
          - {target: trainer-cuda, platforms: linux/amd64}
          - {target: trainer-cuda12, platforms: linux/amd64}
    steps:
      - uses: actions/checkout@v4
      - name: Make room for CUDA's libraries
        if: contains(matrix.target, 'cuda')
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: docker/setup-qemu-action@v3
        if: contains(matrix.platforms, 'arm64')
      - uses: docker/setup-buildx-action@v3
      # GitHub's token is sent only on request, so that no other registry gets it by mistake.
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY_HOST }}
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ vars.REGISTRY_USES_GITHUB_TOKEN == 'true' && github.token || secrets.REGISTRY_PASSWORD }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          target: ${{ matrix.target }}
          platforms: ${{ matrix.platforms }}
          tags: ${{ needs.check.outputs.registry }}/kuberl/${{ matrix.target }}:${{ needs.check.outputs.version }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.revision=${{ github.sha }}
            org.opencontainers.image.version=${{ needs.check.outputs.version }}
          sbom: true
          push: true

  # The chart comes after the images, so that it never names one that is missing.
  release:
    name: Publish the chart and the wheels
    needs: [check, images]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ needs.check.outputs.registry }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Build the wheels, with and without the native kernel, and install one for the SBOM
        run: |
          pip install --constraint constraints.txt build hatchling
          python -m build --wheel --no-isolation --outdir dist
          HATCH_BUILD_NO_HOOKS=true python -m build --wheel --no-isolation --outdir dist
          pip install --constraint constraints.txt --target "$RUNNER_TEMP/installed" dist/*-linux_x86_64.whl
      - uses: anchore/sbom-action@v0
        with:
          path: ${{ runner.temp }}/installed
          format: spdx-json
          output-file: dist/kuberl-${{ needs.check.outputs.version }}.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: azure/setup-helm@v4
      # Helm reads Docker's credentials too.
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY_HOST }}
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ vars.REGISTRY_USES_GITHUB_TOKEN == 'true' && github.token || secrets.REGISTRY_PASSWORD }}
      - run: make push-chart
      - name: Make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* .cache/release/*.tgz
