{{- /* Values that would otherwise be dropped in silence, or fail only once a pod starts. */ -}}
{{- $values := .Values }}
{{- $contents := toString ($values.cloudConfigContents | default "") }}
{{- $config := $values.cloudConfig | default dict }}
{{- $sections := list }}
{{- range $section, $keys := $config }}
{{- if $keys }}{{ $sections = append $sections $section }}{{ end }}
{{- end }}
{{- if and $values.secret.enabled $values.secret.create }}
{{- if not (or $contents $config.global) }}
{{- fail "give cloud.conf with --set-file cloudConfigContents=cloud.conf, or set cloudConfig.global, or set secret.create=false" }}
{{- end }}
{{- if and $contents (not (contains "[" $contents)) }}
{{- fail "cloudConfigContents must be the text of cloud.conf, not its name and not base64: use --set-file" }}
{{- end }}
{{- if and $contents $sections }}
{{- fail (printf "cloudConfigContents is the whole of cloud.conf, so cloudConfig.%s would be ignored: move those keys into the file" (first $sections)) }}
{{- end }}
{{- $flags := toString $values.controllerExtraArgs | replace "_" "-" }}
{{- $controllers := join "," $values.enabledControllers | replace "node-route-controller" "route" | splitList "," }}
{{- $routes := and (or (has "route" $controllers) (has "*" $controllers)) (not (has "-route" $controllers)) }}
{{- $isDecidedByFlags := regexMatch "--(cluster-cidr|configure-cloud-routes|controllers)" $flags }}
{{- if and (get ($config.route | default dict) "router-id") $routes (not $values.cluster.cidr) (not $isDecidedByFlags) }}
{{- fail "cloudConfig.route.router-id needs cluster.cidr, the pods' CIDR" }}
{{- end }}
{{- end }}
{{- if regexMatch "^[^@]*:[^/@]*$" $values.image.repository }}
{{- fail "image.repository must have no tag: put that in image.tag" }}
{{- end }}
{{- $unknown := keys (omit $values.image "repository" "tag") | sortAlpha }}
{{- if and $unknown (eq $values.image.repository "localhost/openstack-cloud-controller-manager") }}
{{- fail (printf "there is no image.%s: name the image with image.repository and image.tag" (first $unknown)) }}
{{- end }}
