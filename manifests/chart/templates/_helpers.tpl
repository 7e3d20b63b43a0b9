{{- define "name" -}}
{{ .Values.nameOverride | default .Chart.Name | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- /* A selector cannot change, so these are upstream's, for `helm upgrade` to work both ways. */ -}}
{{- define "selector" -}}
app: {{ include "name" . | quote }}
component: controllermanager
release: {{ .Release.Name | quote }}
{{- end }}

{{- define "annotations" -}}
{{- with .Values.commonAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
{{- end }}
{{- end }}

{{- define "subjects" -}}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.serviceAccountName | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- /* A whole number from a values file is a float, which would be printed as 1.2e+06. */ -}}
{{- define "conf.value" -}}
{{- $text := kindIs "string" . | ternary (toString .) (toJson .) -}}
"{{ $text | replace "\\" "\\\\" | replace "\"" "\\\"" | replace "\r\n" "\n" | replace "\n" "\\n" }}"
{{- end }}

{{- define "conf" -}}
{{- $sections := omit .Values.cloudConfig "loadBalancerClasses" }}
{{- range $class, $keys := .Values.cloudConfig.loadBalancerClasses }}
{{- $_ := set $sections (print "LoadBalancerClass " (include "conf.value" $class)) $keys }}
{{- end }}
{{- range $section, $keys := $sections }}
{{- with $keys -}}
[{{ contains " " $section | ternary $section (title $section) }}]
{{ range $key, $values := . }}
{{- range $value := kindIs "slice" $values | ternary $values (list $values) }}
{{- if not (kindIs "invalid" $value) -}}
{{ $key }} = {{ include "conf.value" $value }}
{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "probe" -}}
httpGet:
  scheme: HTTPS
  host: {{ has .values.bindAddress (list "0.0.0.0" "::") | ternary "127.0.0.1" .values.bindAddress | quote }}
  port: https
  path: {{ .path }}
timeoutSeconds: 5
{{- end }}
