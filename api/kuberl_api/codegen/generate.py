"""Writes the files that are derived from the models. `make generate` runs it."""

import sys
from pathlib import Path

import yaml

from kuberl_api.codegen.crd import Schema, custom_resource_definition
from kuberl_api.codegen.reference import job_reference
from kuberl_api.json_schema import FILE_NAME, job_schema

_NOTICE = "Generated from api/kuberl_api by `python -m kuberl_api.codegen.generate`. Do not edit."


def generated_files() -> dict[str, str]:
    """Return the text of each generated file, by its path in the repository."""
    definition = custom_resource_definition()
    # Without this annotation, `helm uninstall` would delete the definition, and every job with it.
    kept = definition | {"metadata": definition["metadata"] | {"annotations": {"helm.sh/resource-policy": "keep"}}}
    template = _as_yaml(kept).replace("{{", '{{ "{{" }}')
    return {
        f"crds/{definition['metadata']['name']}.yaml": _as_yaml(definition),
        "charts/kuberl/templates/crd.yaml": f"{{{{- if .Values.installCRD }}}}\n{template}{{{{- end }}}}\n",
        f"schemas/{FILE_NAME}": job_schema(),
        "docs/reference/job-reference.md": f"<!-- {_NOTICE} -->\n{job_reference()}",
    }


class _WithoutAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _as_yaml(manifest: Schema) -> str:
    return f"# {_NOTICE}\n{yaml.dump(manifest, Dumper=_WithoutAliases, sort_keys=False, width=110)}"


def main() -> None:
    if not Path("charts/kuberl/Chart.yaml").exists():
        sys.exit("There is no charts/kuberl here. Run this in the root of the KubeRL repository.")
    for name, text in generated_files().items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
        print(f"Wrote {name}")


if __name__ == "__main__":
    main()
