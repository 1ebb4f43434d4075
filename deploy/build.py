"""Writes the rules and dashboards that ship, from their sources beside it: make deploy."""

import json
from pathlib import Path

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy import dashboards, rules

FOLDER = Path(__file__).parent


def _yaml(document: object) -> str:
    return "# Written by make deploy, from deploy/rules.py.\n" + yaml.safe_dump(document, sort_keys=False, width=10**6)


def files() -> dict[str, str]:
    resource = {"apiVersion": "monitoring.coreos.com/v1", "kind": "PrometheusRule", "metadata": {"name": "tfwatchd"}}
    found = {
        "prometheus/rules.yml": _yaml({"groups": rules.groups()}),
        "kubernetes/prometheusrule.yaml": _yaml({**resource, "spec": {"groups": rules.groups()}}),
    }
    for name, built in (("fleet", dashboards.fleet()), ("run", dashboards.run())):
        board = json.loads(JSONEncoder().encode(built))
        for number, panel in enumerate(board["panels"], 1):
            panel["id"] = number
        for annotation in board.get("annotations", {}).get("list", ()):  # the SDK has no words for these
            annotation |= {"titleFormat": "{{alert}}", "textFormat": "{{cause}}", "step": "15s"}
        found[f"grafana/dashboards/{name}.json"] = json.dumps(board, indent=1) + "\n"
    return found


if __name__ == "__main__":
    for path, text in files().items():
        (FOLDER / path).write_text(text)
