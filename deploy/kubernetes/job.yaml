# The client. When its pod is restarted, the same command resumes the run.
apiVersion: batch/v1
kind: Job
metadata:
  name: dfunnel-congeal
spec:
  backoffLimit: 10
  template:
    spec:
      restartPolicy: OnFailure
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      automountServiceAccountToken: false
      volumes:
        - {name: tls, secret: {secretName: dfunnel-tls, defaultMode: 288}}
      containers:
        - name: client
          image: dfunnel
          args: [dfunnel, congeal, "s3://bucket/images", -o, "s3://bucket/run", --scheduler, "tls://dfunnel-scheduler:8786"]
          env:
            - {name: DASK_CONFIG, value: /tls/dask.yaml}
          envFrom:
            - secretRef: {name: dfunnel-s3}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
