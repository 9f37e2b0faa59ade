{{/* The name leaves room for the suffixes of pods and their labels. */}}
{{- define "trefoil.name" -}}
{{- ternary .Release.Name (printf "%s-trefoil" .Release.Name) (contains "trefoil" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "trefoil.selector" -}}
app.kubernetes.io/name: trefoil
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "trefoil.labels" -}}
{{ include "trefoil.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "trefoil.secret" -}}
{{ .Values.existingSecret | default (include "trefoil.name" .) }}
{{- end }}

{{- define "trefoil.pod" -}}
enableServiceLinks: false
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "trefoil.container" -}}
image: {{ .Values.image.name | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* For the hooks, and for `kubectl exec`. */}}
{{- define "trefoil.login" -}}
- {name: TREFOIL_USER, value: {{ .Values.user | quote }}}
- {name: TREFOIL_PASSWORD_FILE, value: /secrets/password}
{{- end }}
