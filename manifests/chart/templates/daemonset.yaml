{{- $port := include "flag" (list . "secure-port") | default "10258" | int }}
{{- $bound := include "flag" (list . "bind-address") }}
{{- $host := ternary "127.0.0.1" $bound (has $bound (list "" "0.0.0.0" "::")) }}
{{- $annotations := .Values.podAnnotations | default dict }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- if .Values.cloudConfig }}
{{- /* The file is read once, so a change must restart the Pods. */}}
{{- $annotations = merge (dict "checksum/cloud-config" (toYaml .Values.cloudConfig | sha256sum)) $annotations }}
{{- $volumes = append $volumes (dict "name" "cloud-config" "configMap" (dict "name" .Values.nameOverride)) }}
{{- $mounts = append $mounts (dict "name" "cloud-config" "mountPath" "/etc/aws-cloud-controller-manager" "readOnly" true) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Values.nameOverride | quote }}
  namespace: {{ .Values.namespace | quote }}
  labels:
    k8s-app: {{ .Values.nameOverride | quote }}
spec:
  selector:
    matchLabels:
      k8s-app: {{ .Values.nameOverride | quote }}
  updateStrategy:
    type: RollingUpdate
  template:
    metadata:
      labels:
        k8s-app: {{ .Values.nameOverride | quote }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Values.serviceAccountName | quote }}
      priorityClassName: system-node-critical
      hostNetwork: {{ .Values.hostNetworking | default false }}
      dnsPolicy: {{ .Values.dnsPolicy | default "Default" }}
      {{- if not (or .Values.nodeSelector .Values.affinity) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      {{- end }}
      {{- range $key, $value := dict "affinity" .Values.affinity "nodeSelector" .Values.nodeSelector "tolerations" .Values.tolerations "securityContext" .Values.podSecurityContext "imagePullSecrets" .Values.imagePullSecrets "volumes" $volumes }}
      {{- with $value }}
      {{ $key }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: {{ .Chart.Name }}
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args: {{- include "args" . | nindent 12 }}
          {{- if $port }}
          ports:
            - {name: https, containerPort: {{ $port }}}
          {{- $probe := dict "scheme" "HTTPS" "port" $port }}
          {{- /* By loopback, as the Pod has no address until this very process has given its Node one. */}}
          {{- if .Values.hostNetworking }}{{ $_ := set $probe "host" $host }}{{ end }}
          livenessProbe:
            httpGet: {{ merge (dict "path" "/healthz") $probe | toJson }}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {{ merge (dict "path" "/readyz") $probe | toJson }}
            timeoutSeconds: 5
          {{- end }}
          {{- range $key, $value := dict "env" .Values.env "resources" .Values.resources "securityContext" .Values.securityContext "volumeMounts" $mounts }}
          {{- with $value }}
          {{ $key }}: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- end }}
