{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "trefoil.name" . }}
  labels:
    {{- include "trefoil.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "trefoil.selector" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - {port: metrics, interval: {{ quote .Values.serviceMonitor.interval }}}
{{- end }}
