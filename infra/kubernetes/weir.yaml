# Two stages and two workers. docs/install.md shows how to make the Secret "weir".
# Change the image, the brokers, the topics and the handler.

# Headless, so that the name resolves to every stage's address: a worker connects to all of them.
apiVersion: v1
kind: Service
metadata:
  name: weir-stage
spec:
  clusterIP: None
  # Workers can connect while a stage is still joining its group.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: weir-stage}
  ports:
    - {name: link, port: 7878}
    - {name: admin, port: 7879}
---
# A StatefulSet, because its stable pod names serve as Kafka static member ids.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weir-stage
spec:
  serviceName: weir-stage
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: weir-stage}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir-stage}
    spec:
      terminationGracePeriodSeconds: 90 # --drain, and 20 s to commit and leave the group.
      automountServiceAccountToken: false
      enableServiceLinks: false # Service links would add WEIR_* environment variables.
      containers:
        - name: stage
          image: weir:dev
          args:
            - processor1
            - --brokers=kafka:9092
            - --topic=orders
            - --group=billing
            - --drain=70s
            - --listen=:7878
            - --admin=:7879
            - --tls-cert=/etc/weir/tls.crt
            - --tls-key=/etc/weir/tls.key
            - --token-file=/etc/weir/token
            - --admin-token-file=/etc/weir/admin-token
          env:
            - name: WEIR_INSTANCE_ID
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: link, containerPort: 7878}
            - {name: admin, containerPort: 7879}
          livenessProbe:
            httpGet: {path: /healthz, port: admin, scheme: HTTPS}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin, scheme: HTTPS}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi} # Raise it with --buffer.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: secrets, mountPath: /etc/weir, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: weir}
---
# The handler gets at most replicas × --concurrency calls at once.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir-worker
spec:
  replicas: 2
  # Recreate starts no worker until the old ones have exited, so an update stays within that limit.
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: weir-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir-worker}
    spec:
      terminationGracePeriodSeconds: 90
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: worker
          image: weir:dev
          args:
            - processor2
            - --brokers=kafka:9092
            - --stage=weir-stage:7878
            - --simulate=100ms # Your handler: --http URL or --exec COMMAND.
            - --concurrency=4
            - --sink=invoices
            - --timeout=60s
            - --drain=70s
            - --admin=:7879
            - --tls-ca=/etc/weir/ca.crt
            - --token-file=/etc/weir/token
          ports:
            - {name: admin, containerPort: 7879}
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 256Mi} # Add an --exec program's memory, times --concurrency.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: secrets, mountPath: /etc/weir, readOnly: true}
            - {name: tmp, mountPath: /tmp} # For --exec programs: the root filesystem is read-only.
      volumes:
        - name: secrets
          secret:
            secretName: weir
            # Excludes the stage's private key and the admin token.
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: token, path: token}
        - name: tmp
          emptyDir: {sizeLimit: 1Gi}
