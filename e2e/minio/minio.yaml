# The sandbox's object storage. Its data outlives the pod, so scaling to zero is an outage.
apiVersion: apps/v1
kind: Deployment
metadata: {name: minio, namespace: default}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: minio}
  template:
    metadata:
      labels: {app: minio}
    spec:
      enableServiceLinks: false
      terminationGracePeriodSeconds: 1
      containers:
        - name: minio
          image: localhost/minio:local
          args: [server, --quiet, /data]
          env:
            - name: MINIO_ROOT_USER
              valueFrom: {secretKeyRef: {name: s3, key: AWS_ACCESS_KEY_ID}}
            - name: MINIO_ROOT_PASSWORD
              valueFrom: {secretKeyRef: {name: s3, key: AWS_SECRET_ACCESS_KEY}}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: HOME, value: /tmp}
          readinessProbe:
            httpGet: {path: /minio/health/cluster, port: 9000}
            periodSeconds: 1
            timeoutSeconds: 10
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          hostPath: {path: /var/lib/minio, type: DirectoryOrCreate}
---
apiVersion: v1
kind: Service
metadata: {name: minio, namespace: default}
spec:
  selector: {app: minio}
  ports:
    - {port: 9000}
