# An installation with the names, the selector and the roleRefs of kubernetes/cloud-provider-aws. An update cannot change
# any of those.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: aws-cloud-controller-manager, namespace: kube-system}
spec:
  selector:
    matchLabels: &labels {k8s-app: aws-cloud-controller-manager}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: cloud-controller-manager
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      containers:
        - name: aws-cloud-controller-manager
          image: registry.invalid/predecessor:1
          args: [--cloud-provider=aws, --use-service-account-credentials=true]
          resources: {requests: {cpu: 200m}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:cloud-controller-manager"}
rules: [{apiGroups: [""], resources: [nodes], verbs: ["*"]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:cloud-controller-manager"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager"}
subjects: [{kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "cloud-controller-manager:apiserver-authentication-reader", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects: [{kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}]
