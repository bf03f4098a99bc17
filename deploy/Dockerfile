# One image for the driver, the scheduler and the workers. build-image.sh sets the arguments to
# the versions of a driver outside the image.
ARG PYTHON_VERSION=3.15
FROM python:${PYTHON_VERSION}-slim
ARG REQUIREMENTS=""

COPY pyproject.toml README.md /source/
COPY sbou_dist /source/sbou_dist
COPY experiments /source/experiments
RUN pip install --no-cache-dir "/source[kubernetes,s3]" ${REQUIREMENTS} \
    && useradd --create-home --uid 1000 sbou

USER 1000
WORKDIR /home/sbou
CMD ["sbou", "--help"]
