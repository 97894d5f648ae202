{{- /* A template, because Helm never upgrades what is in crds/. The file tells Helm to keep it on uninstall. */}}
{{- if .Values.crd.install }}
{{ .Files.Get "files/crd.yaml" }}
{{- end }}
