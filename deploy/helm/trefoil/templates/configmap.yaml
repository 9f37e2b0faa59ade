# Not in the pods' template, so that scaling restarts no node. It counts only when the cluster is founded.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "trefoil.name" . }}
  labels: {{- include "trefoil.labels" . | nindent 4 }}
data:
  founders: {{ quote .Values.replicas }}
