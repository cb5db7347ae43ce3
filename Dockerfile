# The image of a client and of the base station, for amd64 and arm64.
# mflctl builds it by itself; `docker build .` in a checkout gives the same.
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# torch's CPU build, without the headers, tests and tools that only C++ users need.
ARG TORCH="torch==2.13.0"
ARG TORCH_INDEX="https://download.pytorch.org/whl/cpu"
RUN pip install --no-compile --no-deps --index-url "$TORCH_INDEX" "$TORCH" \
 && cd "$(python -c 'import site; print(site.getsitepackages()[0])')/torch" \
 && rm -rf include share test lib/*_test.so \
 && find bin -type f ! -name torch_shm_manager -delete

# Containers cannot save bytecode, so it is made here: one training step compiles the part of torch
# and of the standard library that is used, at a fraction of the size of compiling all of it.
ARG NEEDS="numpy>=2 paho-mqtt>=2.2 psutil>=5.9 pydantic>=2.11 safetensors>=0.4"
RUN pip install --no-compile "$TORCH" $NEEDS \
 && cd "$(python -c 'import site; print(site.getsitepackages()[0])')" \
 && find numpy sympy mpmath networkx -type d -name tests -prune -exec rm -rf {} + \
 && python -m compileall -q paho psutil pydantic safetensors \
 && python -c "import numpy.random, paho.mqtt.client, pydantic.main, tomllib, torch; \
weight = torch.ones(1, requires_grad=True); weight.sum().backward(); \
torch.optim.SGD([weight]).step()" \
 && echo /opt/mflctl > mflctl.pth \
 && useradd --uid 10001 --home-dir /tmp mflctl

COPY . /opt/mflctl
RUN python -m compileall -q /opt/mflctl && chmod -R a+rX /opt/mflctl

ENV PYTHONUNBUFFERED=1
USER 10001:10001
