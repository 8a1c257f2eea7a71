# One image for a coordinator and for a site. Build it from the repository's root:
#
#   docker build -f deploy/Dockerfile -t fedward .
#
# BASE is any x86-64 image with Python 3.11, its venv module, and glibc 2.36 or later.
# A mirror of PyPI goes in a pip.conf, passed as `--secret id=pip,src=pip.conf`.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS python
RUN python3 -m venv /opt/fedward
ENV PATH=/opt/fedward/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

FROM python AS dependencies
ARG TORCH=cuda
COPY deploy/locks/${TORCH}-torch.txt /opt/locks/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    pip install --require-hashes --no-deps --only-binary :all: -r /opt/locks/${TORCH}-torch.txt
COPY deploy/locks/${TORCH}.txt /opt/locks/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    pip install --require-hashes --no-deps --only-binary :all: -r /opt/locks/${TORCH}.txt

FROM python AS wheel
COPY deploy/locks/build.txt /opt/locks/
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    pip install --require-hashes --no-deps --only-binary :all: -r /opt/locks/build.txt
COPY . /source
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel /source

FROM dependencies
RUN groupadd --gid 10001 fedward \
    && useradd --uid 10001 --gid 10001 --no-log-init --home-dir /var/lib/fedward \
        --shell /usr/sbin/nologin fedward \
    && install -d -o fedward -g fedward -m 700 /var/lib/fedward
ENV FEDWARD_HOME=/var/lib/fedward XDG_CACHE_HOME=/var/lib/fedward/.cache \
    MPLCONFIGDIR=/var/lib/fedward/.cache/matplotlib HF_HUB_DISABLE_TELEMETRY=1 PYTHONUNBUFFERED=1
COPY --from=wheel /wheel /opt/wheel
RUN pip install --no-deps --no-index /opt/wheel/*.whl && pip check
USER 10001:10001
WORKDIR /var/lib/fedward
ENTRYPOINT ["fedward"]
CMD ["--help"]
