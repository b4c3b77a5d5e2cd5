# See docs/kubernetes.md. The dashboard listens inside the scheduler's pod only: reach it with kubectl port-forward.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dfunnel
spec:
  scheduler:
    spec:
      securityContext: &security {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      automountServiceAccountToken: false
      volumes: &volumes
        - {name: tls, secret: {secretName: dfunnel-tls, defaultMode: 288}}
      containers:
        - name: scheduler
          image: dfunnel
          args:
            - dask
            - scheduler
            - --protocol=tls
            - --port=8786
            - --dashboard-address=127.0.0.1:8787
            - --preload=dfunnel.runtime.tls # as in dask.yaml, whose list the option below would replace
            # The operator speaks only plain HTTP. It gets the two routes that it scales by, on a port of their own.
            - --preload
            - |
              from distributed.http.scheduler.api import AdaptiveTargetHandler, RetireWorkersHandler
              from tornado.web import Application

              def dask_setup(scheduler):
                  Application([
                      ("/api/v1/retire_workers", RetireWorkersHandler, {"dask_server": scheduler}),
                      ("/api/v1/adaptive_target", AdaptiveTargetHandler, {"dask_server": scheduler}),
                  ]).listen(8788)
          env: &env
            - {name: DASK_CONFIG, value: /tls/dask.yaml}
          volumeMounts: &mounts
            - {name: tls, mountPath: /tls, readOnly: true}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-operator, containerPort: 8788, protocol: TCP}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
    service:
      type: ClusterIP
      selector: {dask.org/cluster-name: dfunnel, dask.org/component: scheduler}
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        # The operator looks for this name, though the dashboard is not behind it.
        - {name: http-dashboard, port: 8788, targetPort: http-operator, protocol: TCP}
  worker:
    replicas: 8
    spec:
      securityContext: *security
      automountServiceAccountToken: false
      volumes: *volumes
      containers:
        - name: worker
          image: dfunnel
          args: [dask, worker, "tls://dfunnel-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "1", --dashboard-address, "127.0.0.1:0"]
          env: *env
          envFrom:
            - secretRef: {name: dfunnel-s3}
          volumeMounts: *mounts
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
