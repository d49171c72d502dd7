# A Network Load Balancer with private addresses, open to one range.
apiVersion: v1
kind: Service
metadata:
  name: intranet
  annotations:
    service.beta.kubernetes.io/aws-load-balancer-type: nlb
    service.beta.kubernetes.io/aws-load-balancer-internal: "true"
spec:
  type: LoadBalancer
  loadBalancerSourceRanges: [10.0.0.0/8]
  selector:
    app: intranet
  ports:
    - {name: http, port: 80, targetPort: 8080}
