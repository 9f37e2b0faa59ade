apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "trefoil.name" . }}
  labels: {{- include "trefoil.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "trefoil.selector" . | nindent 6 }}
