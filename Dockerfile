FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/crawlerd && /opt/crawlerd/bin/pip install --no-cache-dir '/source[content,s3]'

FROM python:3.13-slim
COPY --from=build /opt/crawlerd /opt/crawlerd
ENV PATH=/opt/crawlerd/bin:$PATH HTTP_ADDR=:8080 CRAWLERD_EMBEDDED_DATABASE=false
USER 65532:65532
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz', timeout=5)"]
ENTRYPOINT ["crawlerd"]
CMD ["serve"]
