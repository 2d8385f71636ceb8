# Bind gputui-viewer to look. To change pools, also bind gputui-labeller cluster-wide and gputui-applier
# in kube-system and in each pool's namespace. docs/rbac.md explains each rule.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gputui-viewer}
rules:
  - {apiGroups: [""], resources: [nodes, pods, configmaps], verbs: [get, list, watch]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, deviceclasses], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events, resourcequotas, services], verbs: [list]}
  - {apiGroups: [""], resources: [pods/log, pods/proxy, services/proxy], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [apps], resources: [controllerrevisions], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list]}
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gputui-labeller}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gputui-applier}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [get, list, create, update, delete]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, update, patch, delete]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [create, update, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create, patch, delete]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gputui-drainer}
rules:
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: gputui-through-owner}
rules:
  - {apiGroups: [nvidia.com], resources: [clusterpolicies], verbs: [patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
