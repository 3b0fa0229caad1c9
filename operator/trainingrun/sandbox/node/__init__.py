"""Two nodes that do a kubelet's job, with host processes in place of containers.

Without namespaces, a mount path or a peer's name cannot be made to exist. So the nodes rewrite them,
wherever a pod's spec mentions them, into a folder on the host and a port on loopback.
"""

NODE_NAMES = ("node-1", "node-2")
