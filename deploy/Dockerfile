# The operator, and the agent that runs in training pods. From the repository's root:
#   docker build -f deploy/Dockerfile -t trainingrun/operator:0.1.0 .
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY operator operator
COPY trainer_image trainer_image
RUN python -m venv /opt/trainingrun && /opt/trainingrun/bin/pip install --no-cache-dir -c constraints.txt '.[bayesian]'

FROM ${BASE_IMAGE}
# For `code.git`. libnss-wrapper lets ssh start under a user id that has no passwd entry.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git git-lfs libnss-wrapper openssh-client \
    && rm -r /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --no-create-home trainingrun
COPY --from=build /opt/trainingrun /opt/trainingrun
ENV PATH=/opt/trainingrun/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["trainingrun"]
CMD ["operator"]
