# sidecar.yaml with a second sidecar: the MCP server of examples/orders, whose tools the bridge runs on every turn.
# Set the three images and the chatbot's id, and create the key:
#   kubectl create secret generic bridge-keys --from-literal=maiagent=KEY
apiVersion: v1
kind: ConfigMap
metadata: { name: bridge-sidecar }
data:
  bridge.toml: |
    listen = "127.0.0.1:8080"
    admin_listen = "0.0.0.0:9090"

    [store]
    max_size = "1GiB"

    [backends.mai]
    kind = "maiagent"
    api_key_file = "/run/secrets/bridge/maiagent"

    [mcp_servers.orders]
    url = "http://127.0.0.1:9000/mcp"
    require_approval = ["refund"]

    [models.support]
    backend = "mai"
    target = "0b6f3c1e-0000-4000-8000-000000000001" # Your chatbot's id.
    mcp_servers = ["orders"]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: bridge-data }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 2Gi } }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: app }
spec:
  # The store is one SQLite file on one volume, so the old pod stops before the new one starts.
  # For more pods, or a deploy without a pause, see replicated.yaml.
  replicas: 1
  strategy: { type: Recreate }
  selector: { matchLabels: { app: app } }
  template:
    metadata: { labels: { app: app } }
    spec:
      terminationGracePeriodSeconds: 60
      securityContext: { fsGroup: 65532 }
      initContainers:
        - name: orders
          image: registry.example/orders:1.0.0
          restartPolicy: Always
          # It listens on loopback, where only this pod can reach it.
          startupProbe:
            exec: { command: [python, -c, "import socket; socket.create_connection(('127.0.0.1', 9000))"] }
            periodSeconds: 1
            failureThreshold: 30
          securityContext: { runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false }
        - name: bridge
          image: registry.example/responses-bridge:0.2.0
          restartPolicy: Always
          env:
            - { name: BRIDGE_CONFIG, value: /etc/bridge/bridge.toml }
          ports:
            - { name: admin, containerPort: 9090 }
          startupProbe: { httpGet: { path: /readyz, port: admin }, periodSeconds: 1, failureThreshold: 30 }
          readinessProbe: { httpGet: { path: /readyz, port: admin } }
          livenessProbe: { httpGet: { path: /healthz, port: admin } }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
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
            - { name: data, mountPath: /data }
      containers:
        - name: app
          image: registry.example/app:1.0.0
          env:
            - { name: OPENAI_BASE_URL, value: "http://127.0.0.1:8080/v1" }
            - { name: OPENAI_API_KEY, value: unused }
      volumes:
        - { name: config, configMap: { name: bridge-sidecar } }
        - { name: keys, secret: { secretName: bridge-keys } }
        # An emptyDir here would lose every response, conversation and file at each deploy.
        - { name: data, persistentVolumeClaim: { claimName: bridge-data } }
