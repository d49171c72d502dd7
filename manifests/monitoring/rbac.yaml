# An account that may read /metrics and nothing else, as Prometheus sends its token without verifying the server.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cloud-controller-manager-metrics
  namespace: kube-system
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: cloud-controller-manager-metrics
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: cloud-controller-manager-metrics
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cloud-controller-manager-metrics
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cloud-controller-manager-metrics
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cloud-controller-manager-metrics
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager-metrics
    namespace: kube-system
