"""The CRDs of the stand-ins: minimal ones, or for PyTorchJob and TFJob Kubeflow's own if a folder is named."""

import os
from pathlib import Path

import yaml

from trainingrun.sandbox import SandboxError
from trainingrun.sandbox.kube import Object
from trainingrun.sandbox.standin import kueue
from trainingrun.sandbox.standin.replicas import API_VERSION, KINDS
from trainingrun.sandbox.standin.schema import minimal_crd, open_object
from trainingrun.sandbox.standin.trainer.crds import trainer_crds

FOLDER_VARIABLE = "TRAININGRUN_KUBEFLOW_CRDS"


def stand_in_crds() -> list[Object]:
    return [*kubeflow_crds(), *trainer_crds(), *kueue.crds()]


def kubeflow_crds() -> list[Object]:
    if not (folder := os.environ.get(FOLDER_VARIABLE)):
        return [minimal_crd(API_VERSION, kind, open_object()) for kind in KINDS]
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # the files are a megabyte of YAML
    files = [Path(folder, f"kubeflow.org_{kind.plural}.yaml") for kind in KINDS.values()]
    try:
        return [yaml.load(file.read_bytes(), loader) for file in files]
    except (OSError, yaml.YAMLError) as error:
        raise SandboxError(
            f"{FOLDER_VARIABLE} must name a folder with {' and '.join(file.name for file in files)}: {error}"
        ) from error
