"""Where the checkout is, and the third-party files that may lie beside it."""

from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"

needs_shared = pytest.mark.skipif(
    not (SHARED / "kubeflow").is_dir(), reason="needs Kubeflow's CRDs, traces and manifests in ../shared"
)
