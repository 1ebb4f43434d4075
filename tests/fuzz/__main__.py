"""Fuzzes one target with atheris: python -m tests.fuzz TARGET [libFuzzer's flags]. A finding is saved as a test."""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tfwatchd"]):
    from tests.fuzz import seeds
    from tests.fuzz.targets import TARGETS

name, *flags = sys.argv[1:]
corpus, findings = Path("build/fuzz", name), Path(__file__).with_name("findings")
corpus.mkdir(parents=True, exist_ok=True)
findings.mkdir(exist_ok=True)
for number, seed in enumerate(getattr(seeds, name)()):
    (corpus / f"seed-{number}").write_bytes(seed)
caps = ["-max_total_time=600", "-timeout=5", "-rss_limit_mb=1024", "-max_len=40000"]
atheris.Setup([sys.argv[0], str(corpus), *caps, f"-artifact_prefix={findings}/{name}-", *flags], TARGETS[name])
atheris.Fuzz()
