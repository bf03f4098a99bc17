# The driver as a Job, which starts the workers and keeps the cube on a volume.
#   kubectl create configmap sbou-files --from-file=experiment.toml --from-file=cluster.toml
#   kubectl apply -f driver.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sbou-driver
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sbou-driver
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets, services]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sbou-driver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sbou-driver
subjects:
  - kind: ServiceAccount
    name: sbou-driver
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sbou-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sbou-driver
spec:
  backoffLimit: 3  # each retry resumes the run
  podFailurePolicy:
    rules:
      - action: FailJob  # invalid input or a refused operation
        onExitCodes: {operator: In, values: [2]}
  template:
    spec:
      serviceAccountName: sbou-driver
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: driver
          image: registry.example.org/sbou:latest
          command: [sbou, run, /files/experiment.toml]
          args: [--cluster, /files/cluster.toml, --store, /results/experiment.zarr]
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: files, mountPath: /files}
            - {name: results, mountPath: /results}
      volumes:
        - name: files
          configMap: {name: sbou-files}
        - name: results
          persistentVolumeClaim: {claimName: sbou-results}
