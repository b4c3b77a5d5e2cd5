# From the repository's root: docker build -f deploy/Dockerfile -t dfunnel .
FROM python:3.12-slim
COPY pyproject.toml README.md constraints.txt /src/
COPY dfunnel /src/dfunnel
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[s3,heic,tls]"
RUN useradd --create-home --uid 1000 dfunnel
USER 1000
WORKDIR /home/dfunnel
ENV NUMBA_CACHE_DIR=/tmp/numba
CMD ["dfunnel", "--help"]
