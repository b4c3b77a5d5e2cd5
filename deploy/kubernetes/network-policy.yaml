# The operator's port has no login, so only the operator may reach it. Dask's own port asks for the certificate.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dfunnel-scheduler
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dfunnel, dask.org/component: scheduler}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8786, protocol: TCP}]
    - ports: [{port: 8788, protocol: TCP}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator} # where the operator is installed
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
