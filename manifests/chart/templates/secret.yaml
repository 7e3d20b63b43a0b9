{{- if and .Values.secret.enabled .Values.secret.create }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Values.secret.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  {{- include "annotations" . }}
data:
  cloud.conf: {{ or .Values.cloudConfigContents (include "conf" .) | b64enc }}
{{- end }}
