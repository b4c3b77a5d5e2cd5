# From the repository's root: docker build -f deploy/Dockerfile -t dfunnel [--build-arg BAKE_WEIGHTS=yes] .
FROM python:3.14-slim
COPY pyproject.toml README.md constraints.txt /src/
COPY dfunnel /src/dfunnel
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[s3,heic]"
# Compose runs the image as you, with no home folder, so any user can read this cache and add to it.
ENV HF_HOME=/var/cache/huggingface
ARG BAKE_WEIGHTS=no
RUN case "$BAKE_WEIGHTS" in \
        yes) python -c "from dfunnel.pipeline.weights import find_weights; find_weights(None)" ;; \
        no) ;; \
        *) echo "BAKE_WEIGHTS must be yes or no" >&2; exit 1 ;; \
    esac \
    && rm -rf "$HF_HOME/xet" "$HF_HOME/hub/.locks" \
    && install -d -m 1777 "$HF_HOME" "$HF_HOME/hub" \
    && chmod -R a+rX "$HF_HOME"
RUN useradd --create-home --uid 1000 dfunnel
USER 1000
WORKDIR /home/dfunnel
# Set last, or a step above would make this folder root's.
ENV NUMBA_CACHE_DIR=/tmp/numba
CMD ["dfunnel", "--help"]
