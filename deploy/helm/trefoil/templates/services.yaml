apiVersion: v1
kind: Service
metadata:
  name: {{ include "trefoil.name" . }}
  labels: {{- include "trefoil.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "trefoil.selector" . | nindent 4 }}
  ports:
    - {name: amqp, port: 5672, targetPort: amqp}
    - {name: http, port: 15672, targetPort: http}
    {{- if .Values.tlsSecret }}
    - {name: amqps, port: 5671, targetPort: amqps}
    - {name: https, port: 15671, targetPort: https}
    {{- end }}
    {{- range $flag, $port := .Values.listeners }}
    - {name: {{ $flag }}, port: {{ $port }}, targetPort: {{ $flag }}}
    {{- end }}
---
# The nodes find each other by this name, before any of them is ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "trefoil.name" . }}-nodes
  labels:
    {{- include "trefoil.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "trefoil.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 15692, targetPort: metrics}
