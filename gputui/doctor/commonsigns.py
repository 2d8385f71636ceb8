"""How any vendor's pods fail."""

from gputui.vendors.base import Sign
from gputui.vendors.nvidia.hooksigns import ANY_HOOK

CORRUPT_CHECKPOINT = Sign(
    "bad-checkpoint",
    r"checkpoint is corrupted|checkpoint failed checksum"
    r"|checkpoint.*(unexpected end of JSON|invalid character|cannot unmarshal)",
    "The driver cannot read its checkpoint file: it is damaged, or another version wrote it.",
    "Drain the node of pods with claims. Then delete checkpoint.json in the driver's folder under "
    "/var/lib/kubelet/plugins, and restart its pod.",
    links=("DRA driver",),
)

# These go before a vendor's signs: "failed to create FS watcher: too many open files" is no fault of the socket.
SIGNS = (
    CORRUPT_CHECKPOINT,
    Sign(
        "plugin-socket",
        "failed to dial device plugin",
        "The kubelet answers, and cannot call the plugin back on the plugin's own socket.",
        "Use a newer plugin: an old one may register before it serves, which newer kubelets refuse. Otherwise check "
        "that it makes its socket in the folder that the kubelet uses, and that no second plugin removes it.",
        "gputui",
        "likely",
        field="image",
    ),
    Sign(
        "plugin-socket",
        r"requested API version .* is not supported by kubelet|unknown service \w+\.Registration",
        "The kubelet answers, and does not speak this plugin's version of the API.",
        "Use a version of the plugin for this Kubernetes.",
        "gputui",
        field="image",
    ),
    Sign(
        "inotify-limit",
        "(?i)too many open files|inotify.*no space left",
        "The node has run out of inotify instances or watches.",
        "Raise fs.inotify.max_user_instances and fs.inotify.max_user_watches with sysctl, then restart the pod.",
        confidence="likely",
        links=(),
    ),
    Sign(
        "unknown-flag",
        r"^(?!.*\bhook\b).*flag provided but not defined",  # a hook is the node's program, and not the image's
        "This version of the program does not know one of its flags.",
        "Use a newer image, or drop the option. An image given by digest alone is taken for the default version.",
        "gputui",
        links=(),
    ),
    Sign(
        "out-of-memory",
        "^OOMKilled",
        "The pod was killed for using more memory than it may.",
        "Raise the memory limit in `resources`.",
        "gputui",
        field="resources",
        links=(),
    ),
    Sign(
        "wrong-image",
        r"exec format error|GLIBC_[\d.]+' not found",
        "The image is not built for this node's processor or C library.",
        "Use the image for this architecture and operating system.",
        "gputui",
        field="image",
        links=(),
    ),
)

# These go after them: a vendor's sign may know more about the same line.
FALLBACKS = (
    Sign(
        "pod-network",
        "(?i)failed to (setup|set up|create pod) .*network"
        "|network plugin.*(not ready|failed)|cni plugin not initialized",
        "The node's network plugin cannot set the pod up. That is no fault of the GPUs.",
        "Check the CNI's pod on this node.",
        "cluster",
        links=(),
    ),
    Sign(
        "missing-object",
        r'(?i)(configmaps?|secrets?) "[^"]+" not found|references non-existent (config|secret) key',
        "The pod mounts a ConfigMap, a Secret or a key that its namespace does not have.",
        "Create it in the pod's own namespace, or correct its name.",
        "cluster",
        links=(),
    ),
    Sign(
        "api-access",
        r"is forbidden: User|dial tcp \S+:6?443: (i/o timeout|connect: )",
        "The pod may not use the API server, or cannot reach it.",
        "Check its service account's roles, and the node's way to the API server.",
        "cluster",
        "likely",
        links=(),
    ),
    Sign(
        "host-path",
        r"hostPath type check failed|failed to (mkdir|stat) \W*/|error mounting \W*/|is not a shared (or slave )?mount"
        r"|(mkdir|open|stat|symlink) \S*/\S*.*: read-only file system",
        "The pod mounts or writes a path that this node lacks, or has read-only.",
        "Look at that path on the node. Create it, or point the pod at where this system keeps it. If the kernel or "
        "the system cannot have it, use a release that does without.",
        confidence="likely",
        links=(),
    ),
    Sign(
        "host-denies",
        r"(?i)\b(selinux|apparmor|seccomp|avc)\b.*(denied|fail|error)|(open|mkdir|stat|socket|bind|connect|unix|access)"
        r" .*/.*: (permission denied|operation not permitted)",
        "The node denies the pod a file or a socket, as SELinux, AppArmor or a missing privilege would.",
        "Look for denials in the node's audit log. Run the pod privileged, or let the policy allow that path.",
        confidence="likely",
        links=(),
    ),
    Sign(
        "runtime-hook",
        ANY_HOOK,
        "A hook of the node's container runtime fails, most likely the one that gives containers their GPUs.",
        "Mend what the evidence names, in the node's container toolkit or driver.",
        confidence="likely",
        links=(),
    ),
    Sign(
        "wrong-image",
        r"exec: .*(executable file not found|no such file or directory)",
        "The image lacks the program that the pod starts.",
        "Use the image version that belongs to this chart or manifest.",
        "gputui",
        "likely",
        field="image",
        links=(),
    ),
    Sign(
        "api-access",
        r"the server could not find the requested resource|no matches for kind",
        "The pod needs an API or a CRD that the cluster does not have.",
        "Apply the CRDs of this version, since `helm upgrade` does not; or use a version for this Kubernetes.",
        "cluster",
        "likely",
        links=(),
    ),
    Sign(
        "disk-full",
        "(?i)no space left on device",
        "The node's disk is full.",
        "Make room on the node, or give it a larger disk.",
        confidence="likely",
        links=(),
    ),
)
