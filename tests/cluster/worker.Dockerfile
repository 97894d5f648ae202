# The workers' image in the cluster tests: no Rallypoint code, a PYTHONPATH of its own, and an entry point.
# On the test cluster, the tests mount this machine's PyTorch at /opt/torch. Elsewhere, use a base that has it.
ARG WORKER_BASE=localhost/python-base:dev
FROM ${WORKER_BASE}
RUN mkdir /opt/own && echo 'GREETING = "from the image"' > /opt/own/own_module.py \
 && printf '#!/bin/sh\nexec python -m torch.distributed.run "$@"\n' > /usr/local/bin/torchrun \
 && chmod +x /usr/local/bin/torchrun
ENV PYTHONPATH=/opt/own:/opt/torch PYTHONUNBUFFERED=1
ENTRYPOINT ["python"]
