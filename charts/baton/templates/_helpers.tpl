{{/* The operator's objects: `baton-operator` for the release `baton`. */}}
{{- define "baton.name" -}}
{{ .Release.Name }}-operator
{{- end }}

{{/* Objects outside the release's namespace carry it in their name, so that releases cannot collide. */}}
{{- define "baton.qualifiedName" -}}
{{ include "baton.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "baton.operatorSelector" -}}
app.kubernetes.io/name: baton
app.kubernetes.io/component: operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "baton.serverSelector" -}}
app.kubernetes.io/component: server
app.kubernetes.io/managed-by: baton-operator
{{- end }}

{{- define "baton.labels" -}}
{{ include "baton.operatorSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes a list: the root context and an image's values. */}}
{{- define "baton.image" -}}
{{- $image := last . -}}
{{ $image.repository }}:{{ $image.tag | default (first .).Chart.AppVersion }}
{{- end }}
