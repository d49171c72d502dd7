apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: aws-cloud-controller-manager
  namespace: kube-system
spec:
  # Gives job="aws-cloud-controller-manager", which the alerts select.
  jobLabel: k8s-app
  selector:
    matchLabels:
      k8s-app: aws-cloud-controller-manager
  podMetricsEndpoints:
    - port: https
      scheme: https
      authorization:
        credentials: {name: cloud-controller-manager-metrics, key: token}
      # The certificate is self-signed unless --tls-cert-file gives another.
      tlsConfig:
        insecureSkipVerify: true
