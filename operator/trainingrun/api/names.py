"""The names that other programs rely on: the kind, labels, tags and containers."""

GROUP = "trainingrun.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "TrainingRun"
PLURAL = "trainingruns"
SCHEDULE_KIND = "TrainingSchedule"
SCHEDULE_PLURAL = "trainingschedules"

LABEL_RUN = f"{GROUP}/run"
LABEL_UID = f"{GROUP}/uid"
LABEL_ATTEMPT = f"{GROUP}/attempt"
LABEL_ROLE = f"{GROUP}/role"
LABEL_COLOCATE = f"{GROUP}/colocate"
# On child runs.
LABEL_PARENT = f"{GROUP}/parent"
LABEL_PARENT_UID = f"{GROUP}/parent-uid"
LABEL_STEP = f"{GROUP}/step"
LABEL_TRIAL = f"{GROUP}/trial"
# On the runs of a schedule.
LABEL_SCHEDULE = f"{GROUP}/schedule"
# On a run that another cluster handed over: the UID that it has there.
LABEL_ORIGIN = f"{GROUP}/origin-uid"
LABEL_QUEUE = "kueue.x-k8s.io/queue-name"
LABEL_PRIORITY = "kueue.x-k8s.io/priority-class"

ANNOTATION_RECEIPT = f"{GROUP}/receipt"
ANNOTATION_APPLIED = f"{GROUP}/applied"
ANNOTATION_MLFLOW_PARENT = f"{GROUP}/mlflow-parent"
ANNOTATION_STOPPED = f"{GROUP}/stopped"  # on a trial: why its sweep cancelled it
ANNOTATION_GPUS = f"{GROUP}/gpus"
ANNOTATION_SCHEDULED_TIME = f"{GROUP}/scheduled-time"
ANNOTATION_NUDGE = f"{GROUP}/nudged-at"

FINALIZER = f"{GROUP}/remote"

# MLflow tags, set on every run that a trainer opens.
TAG_MANAGED = f"{GROUP}/managed"  # "true" until collected: one shared value, as tag search has no IN
TAG_NAMESPACE = f"{GROUP}/namespace"
TAG_RUN = f"{GROUP}/run"
TAG_UID = f"{GROUP}/uid"
TAG_REVISION = f"{GROUP}/revision"
TAG_ATTEMPT = f"{GROUP}/attempt"
TAG_REPLICA = f"{GROUP}/replica"  # which pod, such as "master-0" or "worker-2"
TAG_POD = f"{GROUP}/pod"  # its name, which tells apart two pods that a Job made for one replica
TAG_CLUSTER = f"{GROUP}/cluster"  # tells apart operators that share one MLflow server
TAG_PARAMETERS = f"{GROUP}/parameters"  # as JSON, until the script has ended and they can become params
TAG_PARENT_UID = LABEL_PARENT_UID  # on the runs of steps and trials
TAG_GROUPED = f"{GROUP}/grouped"  # the parent run, where the operator set it afterwards
TAG_OUTPUT = f"{GROUP}/output"  # on one run of a step or trial that succeeded, so that it outlasts the object
TAG_STOPPED = ANNOTATION_STOPPED
TAG_PARENT_RUN = "mlflow.parentRunId"
TAG_RUN_NAME = "mlflow.runName"

DEFAULTS_CONFIG_MAP = "trainingrun-defaults"

# What `podTemplate` calls the main container, and its name on the Job engine.
TRAINER = "trainer"
# The role of a pod that only shows whether there is room.
PLACEHOLDER = "placeholder"
FETCH_CONTAINER = "trainingrun-fetch"
REQUIREMENTS_CONTAINER = "trainingrun-requirements"
SYNC_CONTAINER = "trainingrun-sync"
