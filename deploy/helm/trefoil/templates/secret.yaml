{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "trefoil.name" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "trefoil.name" . }}
  labels: {{- include "trefoil.labels" . | nindent 4 }}
  annotations:
    # The volumes outlive the release, and are of no use without it.
    helm.sh/resource-policy: keep
data:
  secret: {{ $kept.secret | default (randAlphaNum 32 | b64enc) }}
  password: {{ $kept.password | default (randAlphaNum 24 | b64enc) }}
{{- end }}
