apiVersion: v2
name: aws-cloud-controller-manager
description: The AWS cloud provider for Kubernetes on EC2
type: application
version: 0.1.0
appVersion: 0.1.0
