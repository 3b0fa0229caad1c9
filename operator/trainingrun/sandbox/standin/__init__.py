"""Stand-ins for other people's controllers, for clusters that cannot have the real ones.

The modules here stand in for Kubeflow's training operator v1.9.4, and each subpackage for one more project.
They cover what TrainingRun's jobs can reach; here `restartPolicy: Never`, no clean-up policy, and `suspend`.
Within that they copy the real controller, bugs included, because the operator must cope with them.
"""
