# kubectl create secret generic mixserve --from-literal=api-keys="$(openssl rand -hex 24)"
# kubectl apply -f deploy/kubernetes/service.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mixserve
spec:
  selector:
    matchLabels: {app: mixserve}
  template:
    metadata:
      labels: {app: mixserve}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Service below would add MIXSERVE_* variables of its own.
      enableServiceLinks: false
      # The drain time, the longest wait in the queue, and a fit with the default time limit.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mixserve
          image: mixserve:0.1.0 # build the Dockerfile, push it to your registry, and name it here
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: MIXSERVE_API_KEYS
              valueFrom:
                secretKeyRef: {name: mixserve, key: api-keys}
            - {name: MIXSERVE_DRAIN_TIME, value: "5"}
          # A pod uses all its CPUs, for small fits too. Give it at least 400 MB for each.
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health/ready, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: mixserve
spec:
  selector: {app: mixserve}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: mixserve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: mixserve}
  minReplicas: 2 # so that one can stop or fail
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
