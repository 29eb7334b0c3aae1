# Two gateways in front of the Service `api`, which share their budgets in Redis. Put in your image, and then:
#
#   kubectl create secret generic weir --from-literal=STORE=redis://:PASSWORD@redis \
#       --from-literal=ADMIN_TOKEN="$(openssl rand -hex 24)" --from-literal=DECISIONS_TOKEN="$(openssl rand -hex 24)"
#   kubectl apply -f weir.yaml
#   kubectl exec deploy/weir -- weir key create -c /etc/weir/weir.yaml
#
# This file has not been run in a cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir
data:
  weir.yaml: |
    upstream: http://api:3000
    listen: 0.0.0.0:8080
    admin: 0.0.0.0:8081
    admin_token: ${ADMIN_TOKEN}
    store: ${STORE}
    data_dir: /var/lib/weir/data
    # A pod still gets requests for a few seconds after SIGTERM.
    shutdown_delay: 10s
    drain_timeout: 25s
    # If an ingress controller sends its requests here, list its pods' network:
    # trusted_proxies: [10.244.0.0/16]

    # These three are only for ingress-nginx.yaml.
    decisions: 0.0.0.0:8082
    decisions_token: ${DECISIONS_TOKEN}
    forward_auth: ingress-nginx
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weir
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: weir}
  template:
    metadata:
      labels: {app: weir}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8081"}
    spec:
      # shutdown_delay, drain_timeout, and ten seconds to save.
      terminationGracePeriodSeconds: 45
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: weir
          image: registry.example.com/weir:latest # built from the Dockerfile
          args: [serve, -c, /etc/weir/weir.yaml]
          envFrom:
            - secretRef: {name: weir}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 8081}
            - {name: decisions, containerPort: 8082}
          startupProbe:
            httpGet: {path: /_weir/healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /_weir/readyz, port: http}
            periodSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /_weir/healthz, port: http}
          resources:
            requests: {cpu: "1", memory: 256Mi}
            # Weir starts a worker for each processor of this limit.
            limits: {cpu: "2", memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/weir, readOnly: true}
            - {name: data, mountPath: /var/lib/weir}
      volumes:
        - name: config
          configMap: {name: weir}
        - name: data
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: weir
spec:
  selector: {app: weir}
  ports:
    - {name: http, port: 80, targetPort: http}
    - {name: decisions, port: 8082, targetPort: decisions}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weir
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: weir}
