{{- $name := include "trefoil.name" . }}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- /* An upgrade that mends a broken cluster must not wait for it, so the job is left out where no node can be going. */}}
{{- if or (not $running) (gt (int $running.spec.replicas) (int .Values.replicas)) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-scale-down
  labels: {{- include "trefoil.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  template:
    spec:
      {{- include "trefoil.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: remove
          {{- include "trefoil.container" . | nindent 10 }}
          args: [remove, {{ $name }}-{{ .Values.replicas }}, --and-later]
          env:
            - {name: TREFOIL_NODE, value: "{{ $name }}-0.{{ $name }}-nodes:15672"}
            {{- include "trefoil.login" . | nindent 12 }}
          resources: {requests: {cpu: 10m, memory: 64Mi}, limits: {memory: 128Mi}}
          volumeMounts:
            - {name: secrets, mountPath: /secrets, readOnly: true}
      volumes:
        - {name: secrets, secret: {secretName: {{ include "trefoil.secret" . }}, defaultMode: 0440}}
{{- end }}
