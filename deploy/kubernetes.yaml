# A service on flare, which drains before it stops. Put in your own name and image. The program
# must be the image's entry point, so that it gets SIGTERM, and must listen on port 8080.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  selector:
    matchLabels: {app: shop}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: shop}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
        prometheus.io/path: /metrics
    spec:
      # Above the drain delay, plus the shutdown timeout, plus 2 s.
      terminationGracePeriodSeconds: 30
      containers:
        - name: shop
          image: registry.example/shop:1.0
          args:
            - --logtostderr
            - --flare_server_admin_address=0.0.0.0:9090
            # Calls keep coming while the pod's endpoint is being withdrawn.
            - --flare_server_drain_delay_ms=5000
            - --flare_server_shutdown_timeout_ms=20000
          ports:
            - {name: rpc, containerPort: 8080}
            - {name: admin, containerPort: 9090}
          # The admin port has no TLS, filter or authenticator, and stays open while calls finish.
          startupProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          # The number of workers follows the CPU limit. Without one, it is that of the node's CPUs.
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4", memory: 4Gi}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
---
# Headless, so that a channel to flare://shop:8080 finds every pod, and balances each call. A virtual
# address would balance only connections.
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  clusterIP: None
  selector: {app: shop}
  ports:
    - {name: rpc, port: 8080, targetPort: rpc}
---
# The admin port shows internals and changes settings, so only the monitoring namespace may reach it.
# The node's probes always can. This needs a network plugin that enforces policies.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: shop
spec:
  podSelector:
    matchLabels: {app: shop}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
    - ports: [{port: 9090}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
