# Two replicas on one Valkey server, at http://bridge/v1. Set the image and the chatbot's id, and create the keys:
#   kubectl create secret generic bridge-keys --from-literal=maiagent=KEY \
#     --from-literal=client="$(openssl rand -hex 24)" --from-literal=store="$(openssl rand -hex 24)"
apiVersion: v1
kind: ConfigMap
metadata: { name: bridge }
data:
  bridge.toml: |
    listen = "0.0.0.0:8080"
    admin_listen = "0.0.0.0:9090"

    [store]
    max_size = "512MiB"

    [shutdown]
    delay = "5s" # Until the Service has stopped sending requests here.

    [tenants.app]
    api_key_file = "/run/secrets/bridge/client"

    [backends.mai]
    kind = "maiagent"
    api_key_file = "/run/secrets/bridge/maiagent"

    [models.support]
    backend = "mai"
    target = "0b6f3c1e-0000-4000-8000-000000000001" # Your chatbot's id.
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: bridge }
spec:
  replicas: 2
  selector: { matchLabels: { app: bridge } }
  template:
    metadata: { labels: { app: bridge } }
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # The Service below would otherwise add variables that start with BRIDGE_.
      enableServiceLinks: false
      containers:
        - name: bridge
          image: registry.example/responses-bridge:0.2.0
          env:
            - { name: BRIDGE_CONFIG, value: /etc/bridge/bridge.toml }
            - { name: STORE_PASSWORD, valueFrom: { secretKeyRef: { name: bridge-keys, key: store } } }
            - { name: BRIDGE_STORE, value: "redis://:$(STORE_PASSWORD)@bridge-store:6379" }
          ports:
            - { name: api, containerPort: 8080 }
            - { name: admin, containerPort: 9090 }
          readinessProbe: { httpGet: { path: /readyz, port: admin }, periodSeconds: 2 }
          livenessProbe: { httpGet: { path: /healthz, port: admin } }
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/bridge, readOnly: true }
            - { name: keys, mountPath: /run/secrets/bridge, readOnly: true }
      volumes:
        - { name: config, configMap: { name: bridge } }
        - { name: keys, secret: { secretName: bridge-keys } }
---
apiVersion: v1
kind: Service
metadata: { name: bridge }
spec:
  selector: { app: bridge }
  ports:
    - { name: api, port: 80, targetPort: api }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: { name: bridge }
spec:
  maxUnavailable: 1
  selector: { matchLabels: { app: bridge } }
---
apiVersion: apps/v1
kind: StatefulSet
metadata: { name: bridge-store }
spec:
  serviceName: bridge-store
  replicas: 1
  selector: { matchLabels: { app: bridge-store } }
  template:
    metadata: { labels: { app: bridge-store } }
    spec:
      securityContext: { runAsUser: 999, runAsGroup: 999, fsGroup: 999 }
      containers:
        - name: valkey
          image: valkey/valkey:9
          command: [valkey-server]
          # The bridge refuses a server that could lose or evict its keys. See docs/redis.md.
          args: [--dir, /data, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction, --requirepass, $(PASSWORD)]
          env:
            - { name: PASSWORD, valueFrom: { secretKeyRef: { name: bridge-keys, key: store } } }
          readinessProbe: { tcpSocket: { port: 6379 } }
          resources:
            requests: { cpu: 100m, memory: 1Gi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: data, mountPath: /data }
  volumeClaimTemplates:
    - metadata: { name: data }
      spec: { accessModes: [ReadWriteOnce], resources: { requests: { storage: 4Gi } } }
---
apiVersion: v1
kind: Service
metadata: { name: bridge-store }
spec:
  clusterIP: None
  selector: { app: bridge-store }
  ports:
    - { name: redis, port: 6379 }
