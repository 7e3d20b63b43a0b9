{{- $values := .Values -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "name" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "selector" . | nindent 4 }}
  {{- include "annotations" . }}
spec:
  selector:
    matchLabels: {{- include "selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "selector" . | fromYaml) $values.podLabels | toYaml | nindent 8 }}
      {{- with merge (dict) $values.podAnnotations $values.commonAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $values.serviceAccountName | quote }}
      hostNetwork: true
      {{- $fields := pick $values "dnsPolicy" "priorityClassName" "nodeSelector" "hostAliases" "imagePullSecrets" }}
      {{- range $field, $value := merge $fields (dict "securityContext" $values.podSecurityContext "initContainers" $values.extraInitContainers) }}
      {{- with $value }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not $values.nodeSelector }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
      {{- end }}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- with $values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      containers:
        - name: openstack-cloud-controller-manager
          image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .Chart.AppVersion | toString) | quote }}
          args:
            - /bin/openstack-cloud-controller-manager
            - --cloud-provider=openstack
            - --cloud-config=/etc/config/cloud.conf
            - {{ print "--cluster-name=" $values.cluster.name | quote }}
            {{- with $values.cluster.cidr }}
            - {{ print "--cluster-cidr=" . | quote }}
            {{- end }}
            - {{ join "," $values.enabledControllers | print "--controllers=" | quote }}
            - {{ print "--bind-address=" $values.bindAddress | quote }}
            - --secure-port={{ $values.securePort }}
            - --v={{ $values.logVerbosityLevel }}
            {{- with $values.apiServerURL }}
            - {{ print "--master=" . | quote }}
            {{- end }}
            {{- with $values.controllerExtraArgs }}
            {{- $text := tpl (kindIs "string" . | ternary . (toYaml .)) $ | trim }}
            {{- regexReplaceAll "(?m)^--" $text "- --" | nindent 12 }}
            {{- end }}
          {{- with $values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ $values.securePort }}}
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{- $usual := include "probe" (dict "values" $values "path" $path) | fromYaml }}
          {{ $probe }}: {{- get $values $probe | default $usual | toYaml | nindent 12 }}
          {{- end }}
          resources: {{- toYaml $values.resources | nindent 12 }}
          securityContext: {{- toYaml $values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            {{- if $values.secret.enabled }}
            - {name: cloud-config, mountPath: /etc/config, readOnly: true}
            {{- end }}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if $values.secret.enabled }}
        - name: cloud-config
          secret: {secretName: {{ $values.secret.name | quote }}}
        {{- end }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
