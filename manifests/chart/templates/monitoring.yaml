{{- if .Values.serviceMonitor.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selector" . | nindent 4 }}
  {{- include "annotations" . }}
spec:
  selector: {{- include "selector" . | nindent 4 }}
  # The metrics matter most while it is not ready.
  publishNotReadyAddresses: true
  ports:
    - {name: https, port: {{ .Values.securePort }}, targetPort: https}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) (.Values.serviceMonitor.additionalLabels | default dict) (include "selector" . | fromYaml) | toYaml | nindent 4 }}
  {{- include "annotations" . }}
spec:
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      interval: 30s
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # The certificate is self-signed, unless --tls-cert-file is given.
      tlsConfig: {insecureSkipVerify: true}
      relabelings:
        - {targetLabel: job, replacement: openstack-cloud-controller-manager}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) (.Values.prometheusRule.additionalLabels | default dict) (include "selector" . | fromYaml) | toYaml | nindent 4 }}
  {{- include "annotations" . }}
spec: {{- .Files.Get "alerts.yaml" | nindent 2 }}
{{- end }}
