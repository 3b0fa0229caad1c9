# What docs/compatibility.md calls public, for test_compatibility.py. Add to it; never remove from it.
# `keys` are the labels, annotations, finalizers and MLflow tags under trainingrun.dev/.
release 41f0cbc:
  fields: >
    apiVersion kind metadata spec spec.framework spec.framework=PyTorch spec.framework=TensorFlow spec.image
    spec.command spec.args spec.workingDir spec.env spec.env[].name spec.env[].value spec.env[].valueFrom
    spec.parameters spec.parameterStyle spec.parameterStyle=Flags spec.parameterStyle=None spec.nodes
    spec.processesPerNode spec.roles spec.roles[].name spec.roles[].name=Leader spec.roles[].name=Worker
    spec.roles[].name=PS spec.roles[].name=Evaluator spec.roles[].replicas spec.roles[].resources
    spec.roles[].resources.requests spec.roles[].resources.limits spec.roles[].gpu spec.roles[].gpu.count
    spec.roles[].gpu.class spec.roles[].gpu.memory spec.roles[].gpu.computePercent spec.roles[].podTemplate spec.code
    spec.code.uri spec.code.git spec.code.git.url spec.code.git.ref spec.code.git.secretName spec.code.configMapName
    spec.code.files spec.code.requirements spec.inputs spec.inputs[].name spec.inputs[].uri spec.inputs[].step
    spec.inputs[].run spec.inputs[].subPath spec.inputs[].path spec.inputs[].unpack spec.inputs[].unpack=None
    spec.inputs[].unpack=Auto spec.inputs[].sha256 spec.inputs[].secretName spec.inputs[].mode
    spec.inputs[].mode=Download spec.inputs[].mode=Stream spec.volumes spec.volumeMounts spec.sidecars spec.podTemplate
    spec.rerun spec.engine spec.engine=TrainingOperator spec.engine=Job spec.resources spec.resources.requests
    spec.resources.limits spec.sharedMemory spec.gpu spec.gpu.count spec.gpu.class spec.gpu.memory
    spec.gpu.computePercent spec.placement spec.placement.colocate spec.placement.colocate.topologyKey
    spec.placement.colocate.mode spec.placement.colocate.mode=Required spec.placement.colocate.mode=Preferred
    spec.placement.colocate.group spec.placement.spread spec.placement.spread.topologyKey spec.placement.spread.mode
    spec.placement.spread.mode=Required spec.placement.spread.mode=Preferred spec.placement.nodeSelector
    spec.placement.tolerations spec.placement.affinity spec.placement.queueName spec.placement.schedulerName
    spec.placement.priorityClassName spec.credentials spec.credentials[].secretName spec.credentials[].env
    spec.credentials[].mountPath spec.imagePullPolicy spec.imagePullPolicy=Always spec.imagePullPolicy=IfNotPresent
    spec.imagePullPolicy=Never spec.imagePullSecrets spec.imagePullSecrets[].name spec.serviceAccountName
    spec.podMetadata spec.podMetadata.labels spec.podMetadata.annotations spec.tracking spec.tracking.uri
    spec.tracking.experiment spec.tracking.secretName spec.tracking.usernameKey spec.tracking.passwordKey
    spec.tracking.tokenKey spec.tracking.runPolicy spec.tracking.runPolicy=Discover spec.tracking.runPolicy=Create
    spec.tracking.runPolicy=None spec.tracking.metrics spec.tracking.tags spec.storage spec.storage.uri
    spec.storage.endpoint spec.storage.region spec.storage.secretName spec.clusterName spec.retry spec.retry.maxFailures
    spec.retry.maxDisruptions spec.timeout spec.startTimeout spec.progressTimeout spec.gates spec.gates[].metric
    spec.gates[].min spec.gates[].max spec.register spec.register.name spec.register.alias spec.register.path
    spec.register.description spec.register.tags spec.updatePolicy spec.updatePolicy=Wait spec.updatePolicy=Restart
    spec.cleanupAfter spec.suspend spec.cancel spec.steps spec.steps[].framework spec.steps[].framework=PyTorch
    spec.steps[].framework=TensorFlow spec.steps[].image spec.steps[].command spec.steps[].args spec.steps[].workingDir
    spec.steps[].env spec.steps[].env[].name spec.steps[].env[].value spec.steps[].env[].valueFrom
    spec.steps[].parameters spec.steps[].parameterStyle spec.steps[].parameterStyle=Flags
    spec.steps[].parameterStyle=None spec.steps[].nodes spec.steps[].processesPerNode spec.steps[].roles
    spec.steps[].roles[].name spec.steps[].roles[].name=Leader spec.steps[].roles[].name=Worker
    spec.steps[].roles[].name=PS spec.steps[].roles[].name=Evaluator spec.steps[].roles[].replicas
    spec.steps[].roles[].resources spec.steps[].roles[].resources.requests spec.steps[].roles[].resources.limits
    spec.steps[].roles[].gpu spec.steps[].roles[].gpu.count spec.steps[].roles[].gpu.class
    spec.steps[].roles[].gpu.memory spec.steps[].roles[].gpu.computePercent spec.steps[].roles[].podTemplate
    spec.steps[].code spec.steps[].code.uri spec.steps[].code.git spec.steps[].code.git.url spec.steps[].code.git.ref
    spec.steps[].code.git.secretName spec.steps[].code.configMapName spec.steps[].code.files
    spec.steps[].code.requirements spec.steps[].inputs spec.steps[].inputs[].name spec.steps[].inputs[].uri
    spec.steps[].inputs[].step spec.steps[].inputs[].run spec.steps[].inputs[].subPath spec.steps[].inputs[].path
    spec.steps[].inputs[].unpack spec.steps[].inputs[].unpack=None spec.steps[].inputs[].unpack=Auto
    spec.steps[].inputs[].sha256 spec.steps[].inputs[].secretName spec.steps[].inputs[].mode
    spec.steps[].inputs[].mode=Download spec.steps[].inputs[].mode=Stream spec.steps[].volumes spec.steps[].volumeMounts
    spec.steps[].sidecars spec.steps[].podTemplate spec.steps[].rerun spec.steps[].engine
    spec.steps[].engine=TrainingOperator spec.steps[].engine=Job spec.steps[].resources spec.steps[].resources.requests
    spec.steps[].resources.limits spec.steps[].sharedMemory spec.steps[].gpu spec.steps[].gpu.count
    spec.steps[].gpu.class spec.steps[].gpu.memory spec.steps[].gpu.computePercent spec.steps[].placement
    spec.steps[].placement.colocate spec.steps[].placement.colocate.topologyKey spec.steps[].placement.colocate.mode
    spec.steps[].placement.colocate.mode=Required spec.steps[].placement.colocate.mode=Preferred
    spec.steps[].placement.colocate.group spec.steps[].placement.spread spec.steps[].placement.spread.topologyKey
    spec.steps[].placement.spread.mode spec.steps[].placement.spread.mode=Required
    spec.steps[].placement.spread.mode=Preferred spec.steps[].placement.nodeSelector spec.steps[].placement.tolerations
    spec.steps[].placement.affinity spec.steps[].placement.queueName spec.steps[].placement.schedulerName
    spec.steps[].placement.priorityClassName spec.steps[].credentials spec.steps[].credentials[].secretName
    spec.steps[].credentials[].env spec.steps[].credentials[].mountPath spec.steps[].imagePullPolicy
    spec.steps[].imagePullPolicy=Always spec.steps[].imagePullPolicy=IfNotPresent spec.steps[].imagePullPolicy=Never
    spec.steps[].imagePullSecrets spec.steps[].imagePullSecrets[].name spec.steps[].serviceAccountName
    spec.steps[].podMetadata spec.steps[].podMetadata.labels spec.steps[].podMetadata.annotations spec.steps[].tracking
    spec.steps[].tracking.uri spec.steps[].tracking.experiment spec.steps[].tracking.secretName
    spec.steps[].tracking.usernameKey spec.steps[].tracking.passwordKey spec.steps[].tracking.tokenKey
    spec.steps[].tracking.runPolicy spec.steps[].tracking.runPolicy=Discover spec.steps[].tracking.runPolicy=Create
    spec.steps[].tracking.runPolicy=None spec.steps[].tracking.metrics spec.steps[].tracking.tags spec.steps[].storage
    spec.steps[].storage.uri spec.steps[].storage.endpoint spec.steps[].storage.region spec.steps[].storage.secretName
    spec.steps[].clusterName spec.steps[].retry spec.steps[].retry.maxFailures spec.steps[].retry.maxDisruptions
    spec.steps[].timeout spec.steps[].startTimeout spec.steps[].progressTimeout spec.steps[].gates
    spec.steps[].gates[].metric spec.steps[].gates[].min spec.steps[].gates[].max spec.steps[].register
    spec.steps[].register.name spec.steps[].register.alias spec.steps[].register.path spec.steps[].register.description
    spec.steps[].register.tags spec.steps[].updatePolicy spec.steps[].updatePolicy=Wait
    spec.steps[].updatePolicy=Restart spec.steps[].cleanupAfter spec.steps[].name spec.steps[].after spec.steps[].when
    spec.steps[].when=Succeeded spec.steps[].when=Always spec.steps[].reuse spec.steps[].reuse=IfUnchanged
    spec.steps[].reuse=Never spec.sweep spec.sweep.strategy spec.sweep.strategy=Grid spec.sweep.strategy=Random
    spec.sweep.parameters spec.sweep.parameters[].name spec.sweep.parameters[].values spec.sweep.parameters[].min
    spec.sweep.parameters[].max spec.sweep.parameters[].scale spec.sweep.parameters[].scale=Linear
    spec.sweep.parameters[].scale=Log spec.sweep.objective spec.sweep.objective.metric spec.sweep.objective.direction
    spec.sweep.objective.direction=Maximize spec.sweep.objective.direction=Minimize spec.sweep.maxTrials
    spec.sweep.parallelism spec.sweep.maxFailedTrials spec.sweep.seed status status.phase status.reason status.message
    status.observedGeneration status.revision status.specHash status.runtimeHash status.attempt status.failures
    status.disruptions status.job status.job.apiVersion status.job.kind status.job.name status.job.uid status.startTime
    status.completionTime status.runningSeconds status.gpuSeconds status.summary status.tracking status.tracking.runId
    status.tracking.experimentId status.tracking.url status.tracking.artifactUri status.tracking.metrics
    status.tracking.params status.tracking.omittedMetrics status.failure status.failure.pod status.failure.node
    status.failure.container status.failure.exitCode status.failure.reason status.failure.logTail status.inputs
    status.output status.output.uri status.output.files status.output.paths status.output.complete status.model
    status.model.name status.model.version status.model.alias status.model.reference status.model.hash status.current
    status.current.uid status.current.leader status.current.leaderPod status.current.leaderPod.name
    status.current.leaderPod.created status.current.pods status.current.tracking status.current.tracking.uri
    status.current.tracking.experiment status.current.tracking.secretName status.current.tracking.usernameKey
    status.current.tracking.passwordKey status.current.tracking.tokenKey status.current.tracking.runPolicy
    status.current.tracking.runPolicy=Discover status.current.tracking.runPolicy=Create
    status.current.tracking.runPolicy=None status.current.tracking.metrics status.current.tracking.tags
    status.current.runId status.current.since status.current.queued status.current.recalledUntil
    status.current.runningSince status.current.podsDigest status.current.leaderDoneAt status.current.outcome
    status.current.outcome.reason status.current.outcome.message status.current.outcome.time
    status.current.outcome.final status.current.verdict status.current.verdict.reason status.current.verdict.message
    status.current.verdict.time status.current.verdict.final status.current.collected status.steps status.steps[].name
    status.steps[].phase status.steps[].run status.steps[].reason status.steps[].message status.steps[].summary
    status.steps[].outputUri status.steps[].gpuSeconds status.steps[].hash status.steps[].settings status.steps[].remedy
    status.steps[].execution status.steps[].always status.sweep status.sweep.succeeded status.sweep.failed
    status.sweep.running status.sweep.best status.sweep.best.run status.sweep.best.trial status.sweep.best.parameters
    status.sweep.best.value status.sweep.lastFailure status.sweep.trials status.composition status.composition.uid
    status.composition.since status.composition.runningSince status.composition.stopping status.composition.tracking
    status.composition.tracking.uri status.composition.tracking.experiment status.composition.tracking.secretName
    status.composition.tracking.usernameKey status.composition.tracking.passwordKey status.composition.tracking.tokenKey
    status.composition.tracking.runPolicy status.composition.tracking.runPolicy=Discover
    status.composition.tracking.runPolicy=Create status.composition.tracking.runPolicy=None
    status.composition.tracking.metrics status.composition.tracking.tags status.composition.runId
    status.composition.closed status.composition.objective status.composition.source status.composition.source.tracking
    status.composition.source.tracking.uri status.composition.source.tracking.experiment
    status.composition.source.tracking.secretName status.composition.source.tracking.usernameKey
    status.composition.source.tracking.passwordKey status.composition.source.tracking.tokenKey
    status.composition.source.tracking.runPolicy status.composition.source.tracking.runPolicy=Discover
    status.composition.source.tracking.runPolicy=Create status.composition.source.tracking.runPolicy=None
    status.composition.source.tracking.metrics status.composition.source.tracking.tags status.composition.source.uid
    status.composition.source.attempt status.composition.source.leader status.composition.source.leaderPod
    status.composition.source.leaderPod.name status.composition.source.leaderPod.created status.composition.source.runId
    status.composition.editDue status.composition.leftovers status.remote status.remote.cluster status.remote.name
    status.remote.reason status.remote.runtimeHash status.remote.cancelSince status.remote.inputsFor
    status.remote.revisionsBefore status.remote.attemptsBefore status.remote.historyBefore
    status.remote.historyBefore[].revision status.remote.historyBefore[].attempt status.remote.historyBefore[].reason
    status.remote.historyBefore[].message status.remote.historyBefore[].completionTime
    status.remote.historyBefore[].summary status.remote.historyBefore[].runId status.remote.historyBefore[].outputUri
    status.remote.historyBefore[].model status.history status.history[].revision status.history[].attempt
    status.history[].reason status.history[].message status.history[].completionTime status.history[].summary
    status.history[].runId status.history[].outputUri status.history[].model status.conditions status.conditions[].type
    status.conditions[].status status.conditions[].status=True status.conditions[].status=False
    status.conditions[].status=Unknown status.conditions[].reason status.conditions[].message
    status.conditions[].observedGeneration status.conditions[].lastTransitionTime
  phases: >
    Pending Running Suspended Succeeded Failed
  reasons: >
    Starting Queued Unschedulable QuotaExceeded ImagePullFailed SecretMissing PodRefused EngineUnavailable
    WaitingForInput WaitingForTracking ClusterUnreachable BackingOff Suspended Training CollectingResults Completed
    InvalidSpec TrainerFailed OutOfMemory Disrupted TimedOut StartTimedOut NoProgress InputFailed UploadFailed
    GateFailed RegisterFailed StepFailed Cancelled Superseded
  keys: >
    applied attempt cluster colocate gpus managed mlflow-parent model namespace nudged-at origin-uid parent parent-uid
    pod precreated receipt registration remote replica revision revision-key role run step trial uid
  inPods: >
    /trainingrun/inputs/data TRAININGRUN_ATTEMPT TRAININGRUN_CHECKPOINT_DIR TRAININGRUN_INPUT_DATA TRAININGRUN_NAME
    TRAININGRUN_OUTPUT_DIR TRAININGRUN_PARAMETERS TRAININGRUN_POD_NAME TRAININGRUN_REPLICA_INDEX trainingrun-fetch
    trainingrun-sync trainingrun.dev/attempt trainingrun.dev/cluster trainingrun.dev/managed trainingrun.dev/namespace
    trainingrun.dev/pod trainingrun.dev/replica trainingrun.dev/revision trainingrun.dev/role trainingrun.dev/run
    trainingrun.dev/uid
  settings: >
    TRAININGRUN_AGENT_IMAGE TRAININGRUN_BACKOFF TRAININGRUN_CLUSTERS TRAININGRUN_DEFAULTS TRAININGRUN_DEFAULT_GPU_CLASS
    TRAININGRUN_FINISH_GRACE TRAININGRUN_FORCE_DELETE_AFTER TRAININGRUN_GPU_CLASSES TRAININGRUN_HEALTH_ADDRESS
    TRAININGRUN_LEASE TRAININGRUN_LEASE_DURATION TRAININGRUN_LOG_FORMAT TRAININGRUN_MLFLOW_ORIGINS
    TRAININGRUN_NAMESPACES TRAININGRUN_POLL_INTERVAL TRAININGRUN_REMOTE_GIVE_UP_AFTER TRAININGRUN_SILENT_ENGINE_AFTER
    TRAININGRUN_WATCH_TIMEOUT
  variables: >
    TRAININGRUN_CACHE_DIR TRAININGRUN_KUBEFLOW_CRDS TRAININGRUN_AGENT_IMAGE
  metrics: >
    trainingrun_dead_watches trainingrun_finished trainingrun_leader trainingrun_queue_depth
    trainingrun_reconcile_errors trainingrun_reconciles trainingrun_runs
  chartValues: >
    global enabled image image.repository image.tag image.pullPolicy image.pullPolicy=Always
    image.pullPolicy=IfNotPresent image.pullPolicy=Never imagePullSecrets defaults defaults.tracking
    defaults.tracking.uri defaults.storage defaults.storage.uri mlflowOrigins gpuClasses defaultGpuClass namespaces
    remoteClusters remoteClusters.*.secretName remoteClusters.*.namespaces remoteClusters.*.namespace monitoring
    monitoring.monitor monitoring.monitor=ServiceMonitor monitoring.monitor=PodMonitor monitoring.alerts
    monitoring.dashboard monitoring.labels timings timings.pollInterval timings.backoff timings.finishGrace
    timings.silentEngineAfter timings.forceDeleteAfter timings.remoteGiveUpAfter timings.watchTimeout
    timings.leaseDuration logFormat logFormat=json logFormat=text installCrd replicas resources extraEnv podAnnotations
    nodeSelector tolerations priorityClassName runtimeClassName affinity
  routes: >
    /healthz /readyz /metrics
  standInFlags: >
    --init-image --init-command --print-crds
  python: >
    trainingrun.api.names:API_VERSION trainingrun.api.names:GROUP trainingrun.api.names:KIND
    trainingrun.api.names:PLURAL trainingrun.api.names:VERSION trainingrun.api.spec:Spec trainingrun.api.status:Phase
    trainingrun.api.status:Status trainingrun.api.faults:InvalidSpec trainingrun.expand.offline:render
  commands:
    - "init: --name"
    - "run: --local -f --filename --output --hold"
    - "validate: -f --filename --strict --defaults --gpu-classes"
    - "render: -f --filename -o --output --defaults --gpu-classes"
    - "convert: -f --filename -o --output"
    - "model:"
    - "model show: --endpoint --region --path -o --output"
    - "model pull: --endpoint --region --path"
    - "model manifest: --endpoint --region --path --kserve --name -n --namespace --secret --pod-endpoint --image --command --agent-image --host --port --replicas -o --output"
    - "submit: -f --filename --follow --logs --dry-run --code --name -p --parameter -o --output -n --namespace --context --kubeconfig"
    - "list: -A --all-namespaces -l --selector --phase -o --output -w --watch --no-headers -n --namespace --context --kubeconfig"
    - "watch: --timeout -n --namespace --context --kubeconfig"
    - "logs: -f --follow --rank -c --container --all-containers --tail --timestamps --no-prefix -n --namespace --context --kubeconfig"
    - "describe: -o --output -n --namespace --context --kubeconfig"
    - "compare: -l --selector --sort-by --ascending --all -o --output -n --namespace --context --kubeconfig"
    - "suspend: -l --selector -n --namespace --context --kubeconfig"
    - "resume: -l --selector --follow -n --namespace --context --kubeconfig"
    - "cancel: -l --selector -n --namespace --context --kubeconfig"
    - "rerun: -l --selector --follow -n --namespace --context --kubeconfig"
    - "doctor: -o --output -n --namespace --context --kubeconfig"
    - "sandbox:"
    - "sandbox up: --dir --no-operator --no-kubeflow-stand-in"
    - "sandbox down: --dir"
    - "operator:"
    - "agent:"
    - "agent fetch: --message --containers --state --checkpoints --code --config-map --input --patience"
    - "agent sync: --message --containers --state --checkpoints --output --grace --supervised"
    - "completion:"
added since:
  chartValues: >
    timings.growAfter
  metrics: >
    trainingrun_run_seconds trainingrun_gpus_held trainingrun_gpus_wanted trainingrun_busy_workers
  settings: >
    TRAININGRUN_GROW_AFTER
  reasons: >
    Preempted Resized
  fields: >
    status.requirements status.interrupted[].requirements
    spec.engine=Trainer spec.jobMetadata spec.jobMetadata.annotations spec.jobMetadata.labels spec.minNodes
    spec.register.ifBetter.direction spec.retry.maxMemory spec.steps[].engine=Trainer
    spec.steps[].gates[].aggregate=Last spec.steps[].gates[].aggregate=Max spec.steps[].gates[].aggregate=Min
    spec.steps[].jobMetadata spec.steps[].jobMetadata.annotations spec.steps[].jobMetadata.labels
    spec.steps[].minNodes spec.steps[].notifications[].events spec.steps[].notifications[].events[]=Failed
    spec.steps[].notifications[].events[]=Promoted spec.steps[].notifications[].events[]=Succeeded
    spec.steps[].notifications[].name spec.steps[].parametersFrom spec.steps[].parametersFrom[].step
    spec.steps[].register.ifBetter.by spec.steps[].register.ifBetter.direction
    spec.steps[].register.ifBetter.direction=Maximize spec.steps[].register.ifBetter.direction=Minimize
    spec.steps[].register.ifBetter.metric spec.steps[].register.step spec.steps[].retry.maxMemory
    spec.steps[].storage.addressingStyle spec.steps[].storage.addressingStyle=Auto
    spec.steps[].storage.addressingStyle=Path spec.steps[].storage.addressingStyle=Virtual spec.steps[].sweep
    spec.steps[].sweep.earlyStopping spec.steps[].sweep.earlyStopping.minSteps spec.steps[].sweep.earlyStopping.rule
    spec.steps[].sweep.earlyStopping.rule=Halving spec.steps[].sweep.earlyStopping.rule=Median
    spec.steps[].sweep.maxFailedTrials spec.steps[].sweep.maxTrials spec.steps[].sweep.objective
    spec.steps[].sweep.objective.aggregate spec.steps[].sweep.objective.aggregate=Last
    spec.steps[].sweep.objective.aggregate=Max spec.steps[].sweep.objective.aggregate=Min
    spec.steps[].sweep.objective.direction spec.steps[].sweep.objective.direction=Maximize
    spec.steps[].sweep.objective.direction=Minimize spec.steps[].sweep.objective.goal
    spec.steps[].sweep.objective.metric spec.steps[].sweep.parallelism spec.steps[].sweep.parameters
    spec.steps[].sweep.parameters[].max spec.steps[].sweep.parameters[].min spec.steps[].sweep.parameters[].name
    spec.steps[].sweep.parameters[].scale spec.steps[].sweep.parameters[].scale=Linear
    spec.steps[].sweep.parameters[].scale=Log spec.steps[].sweep.parameters[].step
    spec.steps[].sweep.parameters[].type spec.steps[].sweep.parameters[].type=Integer
    spec.steps[].sweep.parameters[].type=Real spec.steps[].sweep.parameters[].values spec.steps[].sweep.seed
    spec.steps[].sweep.strategy spec.steps[].sweep.strategy=Bayesian spec.steps[].sweep.strategy=Grid
    spec.steps[].sweep.strategy=Random spec.sweep.earlyStopping spec.sweep.earlyStopping.minSteps
    spec.sweep.earlyStopping.rule spec.sweep.earlyStopping.rule=Halving spec.sweep.earlyStopping.rule=Median
    spec.sweep.objective.goal spec.sweep.parameters[].step spec.sweep.parameters[].type
    spec.sweep.parameters[].type=Integer spec.sweep.parameters[].type=Real spec.sweep.strategy=Bayesian
    status.avoidedNodes status.avoidedNodes[].message status.avoidedNodes[].name status.avoidedNodes[].until
    status.checkpointTime status.disruptionsInARow status.goodput status.gpus status.gpusWanted
    status.interrupted[].canonicalHash status.interrupted[].commits status.liveGpuTime status.liveGpuTime.seconds
    status.liveGpuTime.since status.memory status.model.source status.model.wantedAlias status.nodes
    status.notifications[].result status.notifications[].result.message status.notifications[].result.mlflowUrl
    status.notifications[].result.model status.notifications[].result.outputUri status.notifications[].result.phase
    status.notifications[].result.reason status.notifications[].result.revision status.notifications[].result.summary
    status.output.parameters status.output.parametersError status.preemptions status.quota status.quota.extra
    status.quota.firstRefused status.quota.needs status.quota.refusals status.quota.since status.quota.state
    status.quota.state=Lapsed status.quota.state=Starting status.quota.state=Waiting status.quota.until
    status.steps[].bestTrial status.steps[].parameters status.steps[].search status.steps[].time
    status.steps[].time.beforePods status.steps[].time.lost status.steps[].time.queued status.steps[].time.recovering
    status.steps[].time.starting status.steps[].time.training status.sweep.counted status.sweep.countedTime
    status.sweep.countedTime.*.beforePods status.sweep.countedTime.*.lost status.sweep.countedTime.*.queued
    status.sweep.countedTime.*.recovering status.sweep.countedTime.*.starting status.sweep.countedTime.*.training
    status.sweep.distinctFrom status.sweep.logged status.sweep.pickingFrom status.sweep.points status.sweep.scores
    status.sweep.stopped status.sweep.stopping status.time status.time.activity status.time.activity=queued
    status.time.activity=recovering status.time.activity=starting status.time.activity=training status.time.beforePods
    status.time.interruption status.time.interruption.seconds status.time.interruption.time status.time.lost
    status.time.queued status.time.recovering status.time.since status.time.starting status.time.training
    status.tracking.extremes.*.max status.tracking.extremes.*.min
    spec.notifications spec.notifications[].name spec.notifications[].events spec.notifications[].events[]=Failed
    spec.notifications[].events[]=Succeeded spec.notifications[].events[]=Promoted spec.steps[].notifications
    status.notifications status.notifications[].id status.notifications[].receiver status.notifications[].event
    status.notifications[].time status.notifications[].state status.notifications[].message
    spec.gates[].aggregate spec.gates[].aggregate=Last spec.gates[].aggregate=Min spec.gates[].aggregate=Max
    spec.sweep.objective.aggregate spec.sweep.objective.aggregate=Last spec.sweep.objective.aggregate=Min
    spec.sweep.objective.aggregate=Max spec.steps[].gates[].aggregate spec.tracking.workspace
    spec.steps[].tracking.workspace status.tracking.extremes
    spec.register.step spec.register.ifBetter spec.register.ifBetter.metric spec.register.ifBetter.by
    spec.register.ifBetter.direction=Maximize spec.register.ifBetter.direction=Minimize spec.steps[].register.ifBetter
    status.model.promoted status.model.previousVersion status.model.holderVersion status.model.metric
    status.model.score status.model.holderScore status.model.reason status.model.message status.model.corrects
    spec.steps[].codeFiles spec.stepReruns
    spec.parameterStyle=Spaced spec.parameterStyle=Hydra spec.checkpoint spec.checkpoint.path spec.checkpoint.keep
    spec.checkpoint.marker spec.checkpoint.resumeArgs spec.checkpoint.restore spec.output spec.output.path spec.agent
    spec.agent.resources spec.agent.resources.requests spec.agent.resources.limits spec.agent.uploadTimeout
    spec.runtimeEnv spec.runtimeEnv[].name spec.runtimeEnv[].value spec.runtimeEnv[].valueFrom
    spec.steps[].parameterStyle=Spaced spec.steps[].parameterStyle=Hydra spec.steps[].checkpoint
    spec.steps[].checkpoint.path spec.steps[].checkpoint.keep spec.steps[].checkpoint.marker
    spec.steps[].checkpoint.resumeArgs spec.steps[].checkpoint.restore spec.steps[].output spec.steps[].output.path
    spec.steps[].agent spec.steps[].agent.resources spec.steps[].agent.resources.requests
    spec.steps[].agent.resources.limits spec.steps[].agent.uploadTimeout spec.steps[].runtimeEnv
    spec.steps[].runtimeEnv[].name spec.steps[].runtimeEnv[].value spec.steps[].runtimeEnv[].valueFrom
    status.failure.attempt status.failure.rank status.failure.stacks status.failure.stacks[].ranks
    status.failure.stacks[].pod status.failure.stacks[].stack status.failure.stacks[].logTail status.warnings
    status.warnings[].field status.warnings[].message status.resumedFrom status.steps[].interrupted
    status.remote.historyBefore[].failure status.remote.historyBefore[].failure.pod
    status.remote.historyBefore[].failure.attempt status.remote.historyBefore[].failure.rank
    status.remote.historyBefore[].failure.node status.remote.historyBefore[].failure.container
    status.remote.historyBefore[].failure.exitCode status.remote.historyBefore[].failure.reason
    status.remote.historyBefore[].failure.logTail status.remote.historyBefore[].failure.stacks
    status.remote.historyBefore[].failure.stacks[].ranks status.remote.historyBefore[].failure.stacks[].pod
    status.remote.historyBefore[].failure.stacks[].stack status.remote.historyBefore[].failure.stacks[].logTail
    status.remote.historyBefore[].storageUri status.interrupted status.interrupted[].specHash
    status.interrupted[].outputUri status.interrupted[].inputs status.formerUids status.revisionUid
    status.history[].failure status.history[].failure.pod status.history[].failure.attempt status.history[].failure.rank
    status.history[].failure.node status.history[].failure.container status.history[].failure.exitCode
    spec.storage.addressingStyle spec.storage.addressingStyle=Auto spec.storage.addressingStyle=Path
    spec.storage.addressingStyle=Virtual
    status.history[].failure.reason status.history[].failure.logTail status.history[].failure.stacks
    status.history[].failure.stacks[].ranks status.history[].failure.stacks[].pod
    status.history[].failure.stacks[].stack status.history[].failure.stacks[].logTail status.history[].storageUri
    spec.code.git.submodules spec.code.git.lfs spec.steps[].code.git.submodules spec.steps[].code.git.lfs status.commits
  keys: >
    stopped
    output
    take-stacks parameters grouped
  inPods: >
    TRAININGRUN_RESUME_FROM
  commands:
    - "submit: --no-code"
    - "logs: --attempt --stored"
    - "exec: --rank -n --namespace --context --kubeconfig"
    - "checkpoint:"
    - "checkpoint list: -n --namespace --context --kubeconfig -o --output"
    - "checkpoint pull: -n --namespace --context --kubeconfig --checkpoint"
    - "agent sync: --secret"
    - "agent serve:"
    - "agent check: --message"
    - "doctor: -f --filename --in-pod"
    - "model manifest: --service-account --user"
    - "top: -A --all-namespaces -n --namespace --context --kubeconfig -o --output"
    - "ui: --port --no-browser -n --namespace --context --kubeconfig"
    - "trials: -n --namespace --context --kubeconfig -o --output"
  python: >
    trainingrun:Client trainingrun:Client.local trainingrun:Client.submit trainingrun:Client.schedule trainingrun:Client.get
    trainingrun:Client.get_schedule trainingrun:Client.list trainingrun:Client.list_schedules trainingrun:Client.close
    trainingrun:RunHandle.wait trainingrun:RunHandle.logs trainingrun:RunHandle.history trainingrun:RunHandle.download
    trainingrun:RunHandle.status trainingrun:RunHandle.phase trainingrun:RunHandle.spec trainingrun:RunHandle.metrics
    trainingrun:RunHandle.steps trainingrun:RunHandle.trials trainingrun:RunHandle.suspend trainingrun:RunHandle.resume
    trainingrun:RunHandle.cancel trainingrun:RunHandle.rerun trainingrun:RunHandle.delete
    trainingrun:ScheduleHandle.status trainingrun:ScheduleHandle.runs trainingrun:ScheduleHandle.champion
    trainingrun:ScheduleHandle.fire trainingrun:ScheduleHandle.suspend trainingrun:ScheduleHandle.resume
    trainingrun:ScheduleHandle.delete trainingrun:TrainingResult.value trainingrun:TrainingResult.download
    trainingrun:RunFailed trainingrun:CannotTravel trainingrun:WaitTimedOut trainingrun:TrainingRunError
