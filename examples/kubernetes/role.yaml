# All the rights that specconform needs: kubectl apply --namespace gate --filename role.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: specconform
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: specconform
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # To read memory and hardware, and to reach a server from outside the cluster.
  - apiGroups: [""]
    resources: [pods/exec, pods/portforward]
    verbs: [get, create]
  # Each pod is owned by an empty Job, whose deadline removes it if the run dies.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, patch, delete]
  # To keep secret values out of pod specs, and to mask those of the template in logs.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, get, delete]
  # To see which variables the template's envFrom sets.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
  # To say why a pod does not start.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: specconform
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: specconform
subjects:
  - kind: ServiceAccount
    name: specconform
