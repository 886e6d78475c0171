# Untried. The fleet of scripts/fleet, with the image of deploy/Dockerfile. It needs a secret:
#   kubectl create secret generic reprise --from-file=keys \
#     --from-literal=valkey=$(openssl rand -hex 16) --from-literal=router=$(openssl rand -hex 16)
# `keys` is a file for --keys-file. Clients use the service reprise-gateway, with one of those keys.
# After changing it, send SIGHUP to the workers and the gateway once their mounted copies have changed.
apiVersion: apps/v1
kind: Deployment
metadata: {name: reprise-valkey}
spec:
  selector: {matchLabels: {app: reprise-valkey}}
  template:
    metadata: {labels: {app: reprise-valkey}}
    spec:
      containers:
        - name: valkey
          image: reprise
          command: [valkey-server, --requirepass, $(PASSWORD), --save, "", --maxmemory, 12gb,
                    --maxmemory-policy, volatile-ttl]
          env: [{name: PASSWORD, valueFrom: {secretKeyRef: {name: reprise, key: valkey}}}]
          resources: {limits: {memory: 16Gi}}
---
apiVersion: v1
kind: Service
metadata: {name: reprise-valkey}
spec: {selector: {app: reprise-valkey}, ports: [{port: 6379}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: reprise-worker}
spec:
  replicas: 2
  serviceName: reprise-worker
  selector: {matchLabels: {app: reprise-worker}}
  template:
    metadata: {labels: {app: reprise-worker}}
    spec:
      terminationGracePeriodSeconds: 310  # Beyond --drain-timeout.
      securityContext: {fsGroup: 1000}
      containers:
        - name: worker
          image: reprise
          args: [serve, "Qwen/Qwen3-0.6B:Q8_0", --keys-file, /secret/keys, --public-load,
                 --cache-dir, /data]
          env:
            - {name: PASSWORD, valueFrom: {secretKeyRef: {name: reprise, key: valkey}}}
            - {name: REPRISE_CACHE_REMOTE, value: "valkey://:$(PASSWORD)@reprise-valkey"}
          readinessProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 2}
          resources: {limits: {cpu: "8", memory: 16Gi}}
          volumeMounts: [{name: secret, mountPath: /secret}, {name: data, mountPath: /data}]
      volumes: [{name: secret, secret: {secretName: reprise}}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 50Gi}}}
---
apiVersion: v1
kind: Service
metadata: {name: reprise-worker}
spec: {clusterIP: None, selector: {app: reprise-worker}, ports: [{port: 8000}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: reprise-router}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: reprise-router}
rules: [{apiGroups: [""], resources: [pods], verbs: [get, list, watch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: reprise-router}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reprise-router}
subjects: [{kind: ServiceAccount, name: reprise-router}]
---
# The router listens only within its pod, so no request reaches it with a salt still in its body.
apiVersion: apps/v1
kind: Deployment
metadata: {name: reprise-gateway}
spec:
  selector: {matchLabels: {app: reprise-gateway}}
  template:
    metadata: {labels: {app: reprise-gateway}}
    spec:
      serviceAccountName: reprise-router
      terminationGracePeriodSeconds: 310
      containers:
        - name: gateway
          image: reprise
          args: [gateway, --upstream, "http://127.0.0.1:8002", --provider, reprise,
                 --optimize, --keys-file, /secret/keys]
          readinessProbe: {httpGet: {path: /health, port: 8000}, periodSeconds: 2}
          volumeMounts: [{name: secret, mountPath: /secret}]
        - name: router
          image: reprise
          command: [python, -P, -m, sglang_router.launch_router, --host, 127.0.0.1, --port, "8002",
                    --policy, cache_aware, --balance-abs-threshold, "8", --disable-circuit-breaker,
                    --health-check-interval-secs, "1", --health-failure-threshold, "2",
                    --retry-max-retries, "12", --control-plane-api-keys, "1:admin:admin:$(KEY)",
                    --service-discovery, --selector, app=reprise-worker,
                    --service-discovery-port, "8000", --service-discovery-namespace, $(NAMESPACE)]
          env:
            - {name: KEY, valueFrom: {secretKeyRef: {name: reprise, key: router}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
      volumes: [{name: secret, secret: {secretName: reprise}}]
---
apiVersion: v1
kind: Service
metadata: {name: reprise-gateway}
spec: {selector: {app: reprise-gateway}, ports: [{port: 8000}]}
