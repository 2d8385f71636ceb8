# One DaemonSet per entry: role -> its own part of the pod spec (containers, volumes).
daemonSets: {}
# The part of the pod spec that every DaemonSet shares (placement, tolerations, classes).
pod: {}
podAnnotations: {}
# File name -> text, stored in the ConfigMap <release>.config.
config: {}
# OnDelete when gputui drives the rollout.
updateStrategy: RollingUpdate
# The pool that these values came from. No template reads it.
gputui: {}
