# Sets the number of workers in place of the cluster's `replicas`. See docs/kubernetes.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskAutoscaler
metadata:
  name: dfunnel
spec:
  cluster: dfunnel
  minimum: 1
  maximum: 32
