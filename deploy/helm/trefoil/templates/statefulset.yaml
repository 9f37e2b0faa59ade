{{- $name := include "trefoil.name" . }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "trefoil.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-nodes
  replicas: {{ .Values.replicas }}
  # No node is ready without a majority, so they must start together. Updates still go one at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "trefoil.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "trefoil.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "trefoil.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ .Values.drainSeconds }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "trefoil.selector" $ | nindent 14 }}
        {{- end }}
      initContainers:
        # A volume outlives a scale-down. Its node was removed, and can return only as a new one.
        - name: reset
          {{- include "trefoil.container" . | nindent 10 }}
          args: [reset, --data=/data]
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
      containers:
        - name: trefoil
          {{- include "trefoil.container" . | nindent 10 }}
          args:
            - serve
            - --name=$(POD_NAME)
            - --data=/data
            - --amqp=:5672
            - --http=:15672
            - --metrics=:15692
            - --rpc=:25672
            - --gossip=:25673
            - --advertise=$(POD_IP)
            - --join={{ $name }}-nodes:25673
            - --secret-file=/secrets/secret
            - {{ printf "--default-user=%s" .Values.user | quote }}
            - --default-pass-file=/secrets/password
            - --log-format={{ .Values.logFormat }}
            {{- if .Values.tlsSecret }}
            - --amqps=:5671
            - --https=:15671
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- range $flag, $port := .Values.listeners }}
            - --{{ $flag }}=:{{ $port }}
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
            - {name: TREFOIL_ZONE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}}
            - {name: TREFOIL_EXPECT, valueFrom: {configMapKeyRef: {name: {{ $name }}, key: founders}}}
            - {name: TREFOIL_OTHER_SECRET, valueFrom: {secretKeyRef: {name: {{ include "trefoil.secret" . }}, key: other-secret, optional: true}}}
            {{- include "trefoil.login" . | nindent 12 }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: amqp, containerPort: 5672}
            - {name: http, containerPort: 15672}
            - {name: metrics, containerPort: 15692}
            {{- if .Values.tlsSecret }}
            - {name: amqps, containerPort: 5671}
            - {name: https, containerPort: 15671}
            {{- end }}
            {{- range $flag, $port := .Values.listeners }}
            - {name: {{ $flag }}, containerPort: {{ $port }}}
            {{- end }}
          # A node answers only once it has read its log, which can take long on a slow disk.
          startupProbe: {httpGet: {path: /live, port: http}, periodSeconds: 2, failureThreshold: 900}
          livenessProbe: {httpGet: {path: /live, port: http}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /ready, port: http}, periodSeconds: 2, timeoutSeconds: 3, failureThreshold: 3}
          lifecycle:
            # It returns once the other nodes' replicas are filled, and they lead every queue.
            preStop: {exec: {command: [trefoil, drain, --until-restart]}}
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: secrets, mountPath: /secrets, readOnly: true}
            {{- if .Values.tlsSecret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: secrets, secret: {secretName: {{ include "trefoil.secret" . }}, defaultMode: 0440}}
        {{- with .Values.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}, defaultMode: 0440}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
