# One image for the operator, the webhook, the sidecar and the shards. It holds no PyTorch.
ARG BASE_IMAGE=python:3.13-slim-trixie

FROM ${BASE_IMAGE} AS dependencies
RUN apt-get update \
 && apt-get install --yes --no-install-recommends valkey-server busybox-static \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 65532 --no-create-home --shell /usr/sbin/nologin rallypoint
COPY requirements.lock /opt/
RUN python -m venv /opt/rallypoint \
 && /opt/rallypoint/bin/pip install --no-cache-dir --no-deps --requirement /opt/requirements.lock \
 && /opt/rallypoint/bin/pip check

FROM dependencies AS package
RUN /opt/rallypoint/bin/pip install --no-cache-dir hatchling==1.33.0
COPY . /source
RUN /opt/rallypoint/bin/pip install --no-cache-dir --no-deps --no-build-isolation --no-warn-script-location \
      --ignore-installed --root /package /source

FROM dependencies
# Python's own images come without bytecode, and a read-only pod would compile its imports at every start.
RUN python -m compileall -q -x '/(tests?|idlelib|site-packages)/' "$(python -c 'import os; print(os.path.dirname(os.__file__))')"
COPY --from=package /package /
ENV PATH=/opt/rallypoint/bin:$PATH
USER 65532:65532
ENTRYPOINT ["rallypoint"]
