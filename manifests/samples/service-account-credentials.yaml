# The further rights that --use-service-account-credentials needs. The tagging controller's account must also be allowed
# to patch Nodes, which Kubernetes does not arrange as it does for the others.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cloud-controller-manager:accounts
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [create]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [node-controller, service-controller, route-controller, tagging-controller]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cloud-controller-manager:accounts
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cloud-controller-manager:accounts
subjects:
  - kind: ServiceAccount
    name: cloud-controller-manager
    namespace: kube-system
