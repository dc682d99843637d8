# The worker, the dashboard and the commands that manage them. From the project's folder:
#   docker build -f deploy/Dockerfile -t cxrelay .
FROM python:3.14-slim-trixie

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir -c /source/constraints.txt '/source[cloud]'

# The authorities that vouch for Amazon RDS, which the system's list lacks.
ADD --chmod=644 https://truststore.pki.rds.amazonaws.com/global/global-bundle.pem /etc/rds.pem

RUN useradd --uid 10001 --create-home cxrelay
# A volume that is mounted here takes this mode, so whichever user Compose names can write to it.
RUN install -d -m 1777 /files
USER 10001
WORKDIR /home/cxrelay
ENTRYPOINT ["cxrelay"]
CMD ["worker"]
